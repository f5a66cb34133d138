"""Logs, metrics and traces, which only observe."""
