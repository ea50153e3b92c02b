"""Runs the lookups of one module, or of one plan of an exported program. Any thread."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import errors
from .._attach.view import View
from .._base import default_socket
from .._client import Client, blocking
from . import _attaching, _exchange
from ._gather import Gatherer
from ._plan import Batch, Plan

_lookup = blocking(_exchange.lookup)
_prefetch = blocking(_exchange.prefetch)
_finish = blocking(_exchange.finish)

_RETRY_SECONDS = 60  # after a refusal, which a swap or a restart may end

_locks: dict[int, threading.RLock] = {}  # by process: a fork may copy one that is held
_numbers = itertools.count()
_readers: weakref.WeakValueDictionary[int, Reader] = weakref.WeakValueDictionary()


def _lock() -> threading.RLock:
    """Over the list of readers, and over the views and plans that they have."""
    return _locks.setdefault(os.getpid(), threading.RLock())


def every_reader() -> list[Reader]:
    with _lock():
        return list(_readers.values())


def numbered_reader(number: int) -> Reader:
    return _readers[number]


def _refuse_capture() -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a lookup in hotrowd cannot be captured in a CUDA graph, whose replays would give old "
            "rows: look up first, and capture the rest of the model"
        )


class _OwnFault(threading.local):
    fault: errors.Error | None = None


class Reader:
    """`like` has the dtype and the device of an output.

    A compiled graph holds `local_text`, which leads back to this reader, with its client and its
    pins of the moment. An exported one holds `portable_text`, which is enough to make another.
    """

    def __init__(self, client: Client, plan: Plan) -> None:
        self.client = client
        self._fault: errors.Error | None = None
        self._own = _OwnFault()
        self._tables = [read.table for read in plan.features]
        self._gatherer: Gatherer | None = None
        self._refused_until = 0.0
        number = next(_numbers)
        self.local_text = replace(plan, reader=number).text()
        self._follow(plan)
        with _lock():
            _readers[number] = self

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
        with _lock():
            self._follow(replace(self.plan, features=features))
            if self._gatherer:
                self._use(self._gatherer.view)

    def take_fault(self) -> errors.Error | None:
        """The first that a graph has met since the last call."""
        fault, self._fault = self._fault, None
        if fault is self._own.fault:
            self._own.fault = None
        return fault

    def check(self) -> errors.Error | None:
        """This thread's own first, even if another thread has taken it; or else any thread's."""
        own, self._own.fault = self._own.fault, None
        return own if own and own is not self._fault else self.take_fault() or own

    def _use(self, view: View) -> Gatherer:
        with _lock():
            self._gatherer = Gatherer(view, self.plan)
            return self._gatherer

    def _wants_view(self) -> bool:
        return self.plan.attach is not False and not self._gatherer and not self._refused_until

    def _attach(self) -> Gatherer:
        """Shares the view with the client's other readers, which are as a rule one model's."""
        others = [each for each in every_reader() if each.client is self.client]
        others = [each for each in others if each._wants_view()]
        tables = [table for each in others for table in each._tables]
        view = _attaching.open_view(self.client, self._tables, tables)
        shared = set(view.tables)
        for each in others:
            if shared.issuperset(each._tables):
                each._use(view)
        return self._use(view)

    def _refuse(self, why: str) -> None:
        if self.plan.attach:
            raise errors.NotAttachable(why)
        _attaching.say_once(self.client, why)

    def _give_up(self, why: str) -> None:
        self._gatherer = None
        self._refused_until = 0.0 if self.plan.attach else time.monotonic() + _RETRY_SECONDS
        self._refuse(why)

    def gatherer(self, like: Tensor) -> Gatherer | None:
        """None for a call that goes by request. A plan that insists raises instead."""
        if self.plan.attach is False:
            return None
        if why := _attaching.obstacle(self.client, self._tables, like):
            self._refuse(why)
            return None
        if self._gatherer or time.monotonic() < self._refused_until:
            return self._gatherer
        try:
            return self._attach()
        except errors.NotAttachable as error:
            why = str(error)
        self._give_up(why)
        return None

    def prefetch(self, batch: Batch, like: Tensor) -> _exchange.Prefetch | None:
        """None for attached tables, whose rows are at hand."""
        with contextlib.suppress(errors.NotFound):  # A prefetch leaves faults to the lookup.
            if self.gatherer(like):
                return None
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

    def look_up_in_graph(self, batch: Batch, like: Tensor, deferred: type[errors.Error]) -> Tensor:
        """A fault of the `deferred` kind gives NaN, and is raised later."""
        try:
            return self._read(batch, like)
        except deferred as error:
            fault = type(error)(f"a graph gave NaN: {error}")
            self._fault = self._fault or fault
            self._own.fault = self._own.fault or fault
            return like.new_full(self.plan.shape(batch), math.nan)

    def _read(self, batch: Batch, like: Tensor) -> Tensor:
        _refuse_capture()
        if gatherer := self.gatherer(like):
            try:
                return gatherer.gather(batch, like)
            except (errors.NotAttachable, errors.Denied) as error:
                why = str(error)
            self._give_up(why)
        return _lookup(self.client, _exchange.describe(self.plan, batch), like)
