"""The process's limit on open files, which its connections share with its models."""

import resource
from contextlib import suppress


def raise_open_file_limit() -> None:
    """The usual soft limit of 1024 is for `select`, which we do not use."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def versions_in_memory() -> int:
    """Each holds up to four files, and together they may hold half. 0 is no limit."""
    return max(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 0) // 8


def connections_per_port(wanted: int) -> int:
    """Two full ports leave a fifth of the files for loads and logs."""
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted if soft == resource.RLIM_INFINITY else min(wanted, soft * 2 // 5)
