"""Checks that are too slow for CI. Run from the checkout, as `python -m scripts.NAME`."""
