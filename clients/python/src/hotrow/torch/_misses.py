"""Decides when a batch has so many cache misses that the daemon should fetch them.

A gather reads each miss across PCIe, wherever it lies. The daemon fetches a row once however often
a batch has it, and several times as fast, which for a large batch is worth the cost of a request.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._attach.view import View

MANY = 50_000
_BATCHES_A_SAMPLE = 16


class Misses:
    """Only a gather shows how many ids miss, so now and then a batch is gathered all the same.

    Any thread. A race spoils only the estimate.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._share = 0.0
        self._until_sample = 0

    def are_many(self, ids: int) -> bool:
        """If so, the caller asks the daemon."""
        many = self._until_sample > 0 and ids * self._share > MANY
        self._until_sample -= many
        return many

    def sample_is_due(self, ids: int) -> bool:
        """For a batch that is about to be gathered."""
        if ids <= MANY:
            return False
        self._until_sample -= 1
        return self._until_sample < 0

    @contextlib.contextmanager
    def sampled(self) -> Iterator[None]:
        ids_before, misses_before = self._view.traffic()
        yield
        ids, misses = self._view.traffic()
        self._share = (misses - misses_before) / max(ids - ids_before, 1)
        self._until_sample = _BATCHES_A_SAMPLE - 1
