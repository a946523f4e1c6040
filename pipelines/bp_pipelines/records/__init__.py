"""What a job stores: its spec, its journal of events, its checkpoints and its results."""
