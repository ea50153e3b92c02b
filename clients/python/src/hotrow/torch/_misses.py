"""Chooses who fetches the rows of a batch with very many cache misses: the gather, or the daemon.

A gather reads each miss across PCIe, wherever it lies. The daemon fetches a row once however often
a batch has it, and on some hosts several times as fast, but a request has a high cost of its own.
So both ways are timed, and the faster is taken.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from .. import errors
from .._attach.view import View

T = TypeVar("T")

MANY = 50_000  # With fewer misses, a gather ends before a request has paid its own cost.

# In each round of large batches, one is gathered whatever that costs, since only a gather shows
# how many ids miss. If those are many, the next goes by request.
_ROUND, _GATHER_TURN, _REQUEST_TURN = 32, 0, 1


class Misses:
    """Any thread. A race spoils only the estimates."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._share = 0.0  # of the ids
        self._turn = _GATHER_TURN
        self._gather_seconds = self._request_seconds = math.inf  # for each miss

    def _are_many(self, ids: int) -> bool:
        return ids * self._share > MANY

    def _take_turn(self) -> int:
        turn, self._turn = self._turn, (self._turn + 1) % _ROUND
        return turn

    def want_prefetch(self, ids: int) -> bool:
        wanted = self._are_many(ids) and self._turn != _GATHER_TURN
        if wanted:
            self._take_turn()
        return wanted

    def want_choice(self, ids: int) -> bool:
        """If so, the caller waits for its stream and calls `fastest`. If not, it gathers."""
        if ids <= MANY:
            return False
        if self._are_many(ids) or self._turn == _GATHER_TURN:
            return True
        self._take_turn()
        return False

    def fastest(self, ids: int, gather: Callable[[], T], request: Callable[[], T]) -> T:
        turn, cheaper = self._take_turn(), self._request_seconds < self._gather_seconds
        if self._are_many(ids) and turn != _GATHER_TURN and (cheaper or turn == _REQUEST_TURN):
            self._request_seconds, expected, start = math.inf, ids * self._share, perf_counter()
            with contextlib.suppress(errors.TooLarge, errors.OutOfMemory):
                result = request()
                self._request_seconds = (perf_counter() - start) / max(expected, 1)
                return result
        return self._sample(ids, gather)

    def _sample(self, ids: int, gather: Callable[[], T]) -> T:
        asked_before, missed_before = self._view.traffic()
        start = perf_counter()
        result = gather()
        seconds = perf_counter() - start
        asked, missed = self._view.traffic()
        self._share = (missed - missed_before) / max(asked - asked_before, 1)
        self._gather_seconds = seconds / max(ids * self._share, 1)
        return result
