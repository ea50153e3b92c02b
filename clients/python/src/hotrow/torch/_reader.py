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
from ._capture import in_capture, is_capturing, refuse_capture
from ._fault_log import FaultLog
from ._gather import Gatherer
from ._plan import Batch, Plan

_lookup = blocking(_exchange.lookup)
_prefetch = blocking(_exchange.prefetch)
_finish = blocking(_exchange.finish)

_RETRY_SECONDS = 60  # after a refusal, which a swap or a restart may end
_MISFITS = errors.Conflict, errors.OutOfBounds  # of a request whose output does not fit

_locks: dict[int, threading.RLock] = {}  # by process: a fork may copy one that is held
_numbers = itertools.count()
_readers: weakref.WeakValueDictionary[int, Reader] = weakref.WeakValueDictionary()


def _lock() -> threading.RLock:
    """Over the list of readers, and over the views and plans that they have."""
    return _locks.setdefault(os.getpid(), threading.RLock())


def every_reader() -> list[Reader]:
    with _lock():
        return list(dict.fromkeys(_readers.values()))


def numbered_reader(number: int) -> Reader:
    return _readers[number]


class Reader:
    """`like` has the dtype and the device of an output.

    A compiled graph holds `local_text`, which leads back to this reader, with its client and its
    pins of the moment. An exported one holds `portable_text`, which is enough to make another.
    """

    def __init__(self, client: Client, plan: Plan, home: torch.device | None = None) -> None:
        self.client = client
        self._home = home  # the device of its module
        self.faults = FaultLog()
        self._tables = [read.table for read in plan.features]
        self._gatherers: dict[torch.device, Gatherer] = {}
        self._refused_until: dict[torch.device, float] = {}
        self._captured = False
        # In a reply, such tables' columns show only the sum of their dims.
        self._hides_dims = plan.pooled and len(set(self._tables)) > 1
        self._checked: tuple[Plan, Plan] | None = None  # a plan, and the same with generations
        self._follow(plan)
        self._take_number()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.client, self.plan, self._home)

    def _take_number(self) -> None:
        """With a new one, compiled models are compiled anew."""
        number = next(_numbers)
        self.local_text = replace(self.plan, reader=number).text()
        with _lock():
            _readers[number] = self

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
            changed = features != self.plan.features
            self._follow(replace(self.plan, features=features))
            for device, gatherer in list(self._gatherers.items()):
                self._use(gatherer.view, device)
            if changed and self._captured:  # The compiler's CUDA graphs hold the old pins.
                self._take_number()

    def move(self, home: torch.device) -> None:
        """Lets go of the tables where the module was before."""
        with _lock():
            self._home = home
            self._gatherers = {on: each for on, each in self._gatherers.items() if on == home}

    def _use(self, view: View, device: torch.device) -> Gatherer:
        with _lock():
            self._gatherers[device] = gatherer = Gatherer(view, self.plan, device)
            return gatherer

    def _wants_view(self, device: torch.device) -> bool:
        untried = device not in self._gatherers and device not in self._refused_until
        return untried and self._home == device and self.plan.attach is not False

    def _attach(self, device: torch.device) -> Gatherer:
        """Shares the view with the client's other readers, which are as a rule one model's."""
        others = [each for each in every_reader() if each.client is self.client]
        others = [each for each in others if each._wants_view(device)]
        tables = [table for each in others for table in each._tables]
        view = _attaching.open_view(self.client, self._tables, tables, device)
        shared = set(view.tables)
        for each in others:
            if shared.issuperset(each._tables):
                each._use(view, device)
        return self._use(view, device)

    def _refuse(self, why: str) -> None:
        if self.plan.attach:
            raise errors.NotAttachable(why)
        _attaching.say_once(self.client, why)

    def _give_up(self, why: str, device: torch.device) -> None:
        with _lock():
            self._gatherers.pop(device, None)
            if not self.plan.attach:
                self._refused_until[device] = time.monotonic() + _RETRY_SECONDS
        self._refuse(why)

    def gatherer(self, device: torch.device) -> Gatherer | None:
        """None for a call that goes by request. A plan that insists raises instead."""
        gatherer = self._gatherers.get(device)
        if (gatherer and not self.client._temporaries) or self.plan.attach is False:
            return gatherer
        if why := _attaching.obstacle(self.client, self._tables, device):
            self._refuse(why)
            return None
        if gatherer or time.monotonic() < self._refused_until.get(device, 0):
            return gatherer
        try:
            return self._attach(device)
        except errors.NotAttachable as error:
            why = str(error)
        self._give_up(why, device)
        return None

    def prefetch(self, batch: Batch, like: Tensor) -> _exchange.Prefetch | None:
        """None for tables of other dims, and for attached ones unless very many rows miss."""
        with contextlib.suppress(errors.NotFound):  # A prefetch leaves faults to the lookup.
            gatherer = self.gatherer(like.device)
            if gatherer and not gatherer.misses.want_prefetch(batch.ids.shape[0]):
                return None
        refuse_capture("a prefetch")
        try:
            request = self._describe(batch)
        except errors.Conflict:
            return None
        return _prefetch(self.client, request, like)

    def finish(self, started: _exchange.Prefetch, like: Tensor) -> Tensor:
        if fault := self.faults.take():
            raise fault
        refuse_capture("a prefetched lookup")
        try:
            return _finish(self.client, started, like)
        except _MISFITS:
            if not (request := self._renew(started.request)):
                raise
        return self._send(request, like)

    def look_up(self, batch: Batch, like: Tensor) -> Tensor:
        output = self._read(batch, like, eager=True)
        # Afterwards, since by then the graphs before it on its stream have ended.
        if self.faults.possible and not in_capture(like) and (fault := self.faults.take()):
            raise fault
        return output

    def look_up_in_graph(self, batch: Batch, like: Tensor, deferred: type[errors.Error]) -> Tensor:
        """A fault of the `deferred` kind gives NaN, and is raised later."""
        try:
            return self._read(batch, like, eager=False)
        except deferred as error:
            if in_capture(like):  # Every replay would give NaN, and only this one a fault.
                raise
            self.faults.note(error)
            return like.new_full(self.plan.shape(batch), math.nan)

    def _read(self, batch: Batch, like: Tensor, eager: bool) -> Tensor:
        if gatherer := self.gatherer(device := like.device):
            try:
                return self._gather(gatherer, batch, like, eager)
            except errors.Conflict:
                self._check_dims()
                raise
            except (errors.NotAttachable, errors.Denied) as error:
                why = str(error)
            self._give_up(why, device)
        return self._request(batch, like)

    def _request(self, batch: Batch, like: Tensor) -> Tensor:
        refuse_capture("a lookup by request")
        return self._send(self._describe(batch), like)

    def _send(self, request: _exchange.Request, like: Tensor) -> Tensor:
        while True:
            try:
                return _lookup(self.client, request, like)
            except _MISFITS:
                if not (renewed := self._renew(request)):
                    raise
            request = renewed

    def _describe(self, batch: Batch) -> _exchange.Request:
        """Where a reply would hide the dims, it asks for generations whose dims are known."""
        plan, checked = self.plan, self._checked
        if self._hides_dims:
            plan = checked[1] if checked and checked[0] is plan else self._check_dims()
        return _exchange.describe(plan, batch)

    def _renew(self, refused: _exchange.Request) -> _exchange.Request | None:
        """The request for tables of the same dims that have been swapped in, if there are any."""
        plan = self._check_dims()
        if not self._hides_dims:
            return None
        features = [
            feature | {"if_generation": read.if_generation} if read.if_generation else feature
            for feature, read in zip(refused.features, plan.features, strict=True)
        ]
        return None if features == refused.features else replace(refused, features=features)

    def _gather(self, gatherer: Gatherer, batch: Batch, like: Tensor, eager: bool) -> Tensor:
        if not gatherer.on_gpu:
            refuse_capture("a lookup on the CPU")
            return gatherer.gather(batch, like)
        if (capturing := is_capturing(like.device)) or not eager:
            self.faults.watch(gatherer.view)
            if capturing:
                self._captured = True
            return gatherer.gather(batch, like, wait=False)
        if not gatherer.misses.want_choice(ids := batch.ids.shape[0]):
            return gatherer.gather(batch, like)
        torch.cuda.current_stream(like.device).synchronize()  # so that only the lookup is timed
        return gatherer.misses.fastest(
            ids, lambda: gatherer.gather(batch, like), lambda: self._request(batch, like)
        )

    def _check_dims(self) -> Plan:
        """Raises for a table of another dim. Gives the plan, pinned to the tables that it saw."""
        plan, described = self.plan, self.client.tables()
        seen = {}
        for read in plan.features:
            now = described.get(read.table)
            if now and read.if_generation in (None, now["generation"]):
                if now["dim"] != read.dim:
                    message = f'table "{read.table}" has {now["dim"]} columns, not {read.dim}'
                    raise errors.Conflict(message) from None
                seen[read] = replace(read, if_generation=now["generation"])
        pinned = replace(plan, features=tuple(seen.get(read, read) for read in plan.features))
        self._checked = (plan, pinned) if seen.keys() == set(plan.features) else None
        return pinned
