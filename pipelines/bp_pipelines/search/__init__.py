"""Which trials a sweep runs, how far each goes, and which wins. These are functions of scores, and run nothing."""
