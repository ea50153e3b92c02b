"""What a folder and a topic have in common, and the loop that drives either."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .. import errors
from ._faults import Stop, Waiting, log
from ._targets import Targets

_PASSING = (
    Waiting,
    errors.Busy,
    errors.Conflict,
    errors.Disconnected,
    errors.NotFound,
    errors.OutOfMemory,
    errors.Unavailable,
)
_FIRST_WARNING_SECONDS = 3.0
_WARNING_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 0.5
_ONCE_TIMEOUT_SECONDS = 30.0


@dataclass(slots=True)
class Options:
    source: str
    once: bool = False
    skip_to_end: bool = False
    accept_loss: bool = False
    set_aside: Path | None = None
    timeout: float | None = None
    key_format: str = "text"
    allow_gaps: bool = False
    settle: float = 1.0

    def ends(self) -> bool:
        return self.once or self.skip_to_end


class Stream(Protocol):
    def step(self) -> bool:
        """Applies what has come, or waits a little. With `once`, true when it has caught up."""

    def rewind(self) -> None:
        """Has the next step start from the tables' positions."""

    def skip_to_end(self) -> None: ...

    def close(self) -> None: ...


class _Stall:
    """A time without progress."""

    def __init__(self, writes: int) -> None:
        self.writes = writes
        self._since = time.monotonic()
        self._warn_after = _FIRST_WARNING_SECONDS

    def pause(self, cause: Exception, timeout: float) -> None:
        waited = time.monotonic() - self._since
        if waited > timeout:
            raise Stop(f"gave up after {timeout:g} s: {cause}")
        if waited > self._warn_after:
            log.warning("waiting: %s", cause)
            self._warn_after = waited + _WARNING_SECONDS
        time.sleep(min(0.001 + waited / 4, _LONGEST_PAUSE_SECONDS))


def follow(stream: Stream, targets: Targets, options: Options) -> None:
    """Returns only with `once` or `skip_to_end`."""
    timeout = options.timeout
    if timeout is None:
        timeout = _ONCE_TIMEOUT_SECONDS if options.ends() else math.inf
    stall = None
    while True:
        try:
            if _turn(stream, targets, options):
                return
            stall = None
        except _PASSING as cause:
            targets.expire()
            if not stall or stall.writes != targets.writes:
                stall = _Stall(targets.writes)
            stall.pause(cause, timeout)


def _turn(stream: Stream, targets: Targets, options: Options) -> bool:
    if targets.refresh():
        stream.rewind()
    if options.skip_to_end:
        stream.skip_to_end()
    elif not stream.step():
        return False
    targets.expire()
    if targets.refresh():  # It was another table that caught up.
        stream.rewind()
        return False
    return True
