"""Rewrites that remove or move work."""
