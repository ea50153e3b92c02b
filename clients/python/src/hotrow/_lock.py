"""A lock that a daemon's clients share, in other containers too, and that dies with its holder.

It is one byte of the socket's folder. A folder opens only for reading, which allows only shared
locks: so a client takes one, and has the lock if it then finds no other.
"""

import contextlib
import fcntl
import os
import random
import struct
import time
import zlib
from collections.abc import Iterator

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length and process
_MOST_RETRY_SECONDS = 0.04


def _control(folder: int, command: int, kind: int, byte: int) -> int:
    answer = fcntl.fcntl(folder, command, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
    return int(_FLOCK.unpack(answer)[0])


def _acquire(folder: int, byte: int, deadline: float) -> None:
    while True:
        _control(folder, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)
        alone = _control(folder, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) == fcntl.F_UNLCK
        if alone or time.monotonic() > deadline:
            return
        _control(folder, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)
        # Workers often seed the usual generator alike, and it is not ours to advance.
        time.sleep(random.SystemRandom().uniform(0, _MOST_RETRY_SECONDS))


@contextlib.contextmanager
def advisory_lock(socket: str, key: str, deadline: float) -> Iterator[None]:
    """Only for saving work: at the deadline, or without such locks, the caller goes on."""
    path, name = os.path.split(os.path.realpath(socket))
    byte = zlib.crc32(os.fsencode(f"{name}/{key}"))
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            folder = os.open(path, os.O_RDONLY)
            held.callback(os.close, folder)
            _acquire(folder, byte, deadline)
            # A child that is forked meanwhile would keep it past the close.
            held.callback(_control, folder, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)
        yield
