"""Queues requests, joins them into batches, and runs those on worker threads."""

from engine.serving.batching.batch import BatchReport
from engine.serving.batching.fixed_queue import BatchingParameters
from engine.serving.batching.pool import WorkerPool
from engine.serving.batching.request import QueueLimits
from engine.serving.batching.scheduler import SignatureScheduler
from engine.serving.batching.timeline import Timeline

__all__ = [
    "BatchReport",
    "BatchingParameters",
    "QueueLimits",
    "SignatureScheduler",
    "Timeline",
    "WorkerPool",
]
