"""Which trials a sweep runs, and which of them wins."""
