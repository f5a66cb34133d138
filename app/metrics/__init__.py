"""Counts and times requests. prometheus-client is imported only for a scrape."""

from app.metrics.recorder import Metrics

__all__ = ["Metrics"]
