"""Leaves a process the system calls that arithmetic needs: no files, sockets or programs."""

import ctypes
import errno
import os
import platform
import struct

# Each call's number on x86-64 and on ARM64.
_ALLOWED = {
    "arch_prctl": (158, None),  # asks for the matrix unit
    "brk": (12, 214),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "futex": (202, 98),
    "getpid": (39, 172),
    "getrandom": (318, 278),
    "gettid": (186, 178),
    "gettimeofday": (96, 169),
    "madvise": (28, 233),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "nanosleep": (35, 101),
    "pread64": (17, 67),
    "read": (0, 63),
    "restart_syscall": (219, 128),
    "rseq": (334, 293),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sched_getaffinity": (204, 123),
    "sched_yield": (24, 124),
    "set_robust_list": (273, 99),
    "write": (1, 64),
}
_CLONE, _TGKILL, _CLONE3 = (56, 220), (234, 131), 435
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # the column, the audit code
_CLONE_THREAD = 0x10000
# Classic BPF, over the kernel's `seccomp_data`.
_LOAD, _IF_EQUAL, _IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL, _KILL = 0x7FFF0000, 0x00050000, 0x80000000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2


def confine() -> None:
    """For this thread and those that it starts. Raises OSError if the system has no such filter."""
    if platform.machine() not in _MACHINES:
        raise OSError(f"no filter is written for {platform.machine()}")
    program = _program(*_MACHINES[platform.machine()])
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(
        _PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header), 0, 0
    ):
        raise OSError(os.strerror(ctypes.get_errno()))


def _program(column: int, architecture: int) -> list[tuple[int, int, int, int]]:
    """An instruction is its kind, how many to skip if true and if false, and its operand."""
    allow, deny = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _FAIL | errno.EPERM)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER),
    ]
    for numbers in _ALLOWED.values():
        if (number := numbers[column]) is not None:
            program += [(_IF_EQUAL, 0, 1, number), allow]
    # It may start threads, and signal itself, as `abort` does.
    for numbers, test in (
        (_CLONE, (_IF_SET, 0, 1, _CLONE_THREAD)),
        (_TGKILL, (_IF_EQUAL, 0, 1, os.getpid())),
    ):
        argument = (_LOAD, 0, 0, _FIRST_ARGUMENT)
        program += [(_IF_EQUAL, 0, 4, numbers[column] or 0), argument, test, allow, deny]
    # A filter cannot see this call's flags. The C library uses the older one if it is absent.
    return [*program, (_IF_EQUAL, 0, 1, _CLONE3), (_RETURN, 0, 0, _FAIL | errno.ENOSYS), deny]
