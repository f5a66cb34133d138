"""Logs and metrics, which only observe."""
