"""Gives layers and tables a lower precision."""
