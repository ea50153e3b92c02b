"""Runs the lookups of one module, or of one plan of an exported program. Any thread."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import errors
from .._base import default_socket
from .._client import Client, blocking
from . import _exchange
from ._plan import Batch, Plan

_lookup = blocking(_exchange.lookup)
_prefetch = blocking(_exchange.prefetch)
_finish = blocking(_exchange.finish)

_numbers = itertools.count()
readers: weakref.WeakValueDictionary[int, Reader] = weakref.WeakValueDictionary()


def _refuse_capture() -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a lookup in hotrowd cannot be captured in a CUDA graph, whose replays would give old "
            "rows: look up first, and capture the rest of the model"
        )


class Reader:
    """`like` has the dtype and the device of an output.

    A compiled graph holds `local_text`, which leads back to this reader, with its client and its
    pins of the moment. An exported one holds `portable_text`, which is enough to make another.
    """

    def __init__(self, client: Client, plan: Plan) -> None:
        self.client = client
        self._fault: errors.OutOfBounds | None = None
        number = next(_numbers)
        readers[number] = self
        self.local_text = replace(plan, reader=number).text()
        self._follow(plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.client, self.plan)

    def _follow(self, plan: Plan) -> None:
        self.plan = plan
        socket = None if self.client.socket == default_socket() else self.client.socket
        self.portable_text = replace(plan, socket=socket).text()

    def pin(self, generations: Mapping[str, int]) -> None:
        """An empty mapping unpins."""
        features = tuple(
            replace(each, if_generation=int(generations[each.table]) if generations else None)
            for each in self.plan.features
        )
        self._follow(replace(self.plan, features=features))

    def take_fault(self) -> errors.OutOfBounds | None:
        """The first that a graph has met since the last call."""
        fault, self._fault = self._fault, None
        return fault

    def attached(self, like: Tensor) -> bool:
        return False

    def prefetch(self, batch: Batch, like: Tensor) -> _exchange.Prefetch | None:
        _refuse_capture()
        return _prefetch(self.client, _exchange.describe(self.plan, batch), like)

    def finish(self, started: _exchange.Prefetch, like: Tensor) -> Tensor:
        if fault := self.take_fault():
            raise fault
        _refuse_capture()
        return _finish(self.client, started, like)

    def look_up(self, batch: Batch, like: Tensor) -> Tensor:
        if self._fault and (fault := self.take_fault()):
            raise fault
        return self._read(batch, like)

    def look_up_in_graph(self, batch: Batch, like: Tensor) -> Tensor:
        try:
            return self._read(batch, like)
        except errors.OutOfBounds as error:
            self._fault = self._fault or errors.OutOfBounds(f"a graph gave NaN, since {error}")
            return like.new_full(self.plan.shape(batch), math.nan)

    def _read(self, batch: Batch, like: Tensor) -> Tensor:
        _refuse_capture()
        return _lookup(self.client, _exchange.describe(self.plan, batch), like)
