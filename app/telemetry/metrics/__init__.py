"""Counts and times requests. prometheus-client is imported only for a scrape."""

from app.telemetry.metrics.recorder import Metrics

__all__ = ["Metrics"]
