"""Queues requests, joins them into batches, and runs those on worker threads."""

from engine.scheduling.batch import BatchReport
from engine.scheduling.fixed_queue import BatchingParameters
from engine.scheduling.lane import Lane
from engine.scheduling.pool import WorkerPool
from engine.scheduling.request import QueueLimits

__all__ = ["BatchReport", "BatchingParameters", "Lane", "QueueLimits", "WorkerPool"]
