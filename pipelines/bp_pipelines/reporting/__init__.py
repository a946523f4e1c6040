"""Showing a job to people: progress, tables and pictures."""
