"""Showing a job to people: progress, summaries and pictures."""
