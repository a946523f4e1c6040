"""Executors, which run trials in this process or on Ray workers."""
