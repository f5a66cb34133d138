"""Keeps versions loaded, and runs their requests in batches."""
