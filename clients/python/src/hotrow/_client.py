"""The blocking client."""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from . import _lookups, _searches, _tables, errors
from ._base import ATTEMPTS, RETRY_SECONDS, BaseClient, Repeatable, resume
from ._blocking import Connection
from ._session import Session, Steps, T

P = ParamSpec("P")


def _method(
    steps: Callable[Concatenate[Session, P], Steps[T]], alone: bool = False
) -> Callable[Concatenate[Client, P], T]:
    """A method that runs `alone` has a connection of its own, so that it holds up no other."""

    @functools.wraps(steps)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._run(lambda session: steps(session, *args, **kwargs), alone)

    return method


class Client(BaseClient):
    """A client of hotrowd. Threads may share it, and it may be forked, copied and pickled."""

    call = _method(_tables.call)
    hello = _method(_tables.hello)
    stats = _method(_tables.stats)
    tables = _method(_tables.tables)
    create = _method(_tables.create)
    load = _method(_tables.load, alone=True)
    load_all = _method(_tables.load_all, alone=True)
    snapshot = _method(_tables.snapshot, alone=True)
    drop = _method(_tables.drop)
    labels = _method(_tables.labels)
    update = _method(_tables.update)
    delete = _method(_tables.delete)
    alloc = _method(_tables.alloc)
    free = _method(_tables.free)
    lookup = _method(_lookups.lookup)
    rows = _method(_lookups.rows)
    prefetch = _method(_lookups.prefetch)
    release = _method(_lookups.release)
    topk = _method(_searches.topk)
    select = _method(_searches.select)

    def _forget(self) -> None:
        self._connection: Connection | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy one that is held

    def close(self) -> None:
        """Ends the connection, with its tickets and buffers. Results stay valid."""
        connection, self._connection = self._connection, None
        if connection:
            connection.session.end("the client was closed")

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self) -> Connection:
        deadline = time.monotonic() + self.connect_timeout
        while not (connected := self._try_connect(deadline)):
            time.sleep(RETRY_SECONDS)
        return Connection(connected)

    def _shared(self) -> Connection:
        connection = self._connection
        if connection and not connection.session.loss:
            return connection
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._connection or self._connection.session.loss:
                self._connection = self._connect()
            return self._connection

    def _run(self, start: Callable[[Session], Steps[T]], alone: bool = False) -> T:
        if alone:
            connection = self._connect()
            try:
                return self._drive(connection, start(connection.session))
            finally:
                connection.session.end("its request has ended")
        attempts = ATTEMPTS
        while True:
            connection = self._shared()
            try:
                return self._drive(connection, start(connection.session))
            except Repeatable as error:
                attempts -= 1
                if not attempts or not self._connection:
                    raise errors.Disconnected(str(error)) from None

    def _drive(self, connection: Connection, steps: Steps[T]) -> T:
        deadline = math.inf if self.timeout is None else time.monotonic() + self.timeout
        try:
            call = next(steps)
            while True:
                if not call.sent and not connection.send(call, deadline):
                    raise self._timed_out(call)
                if call.detached:
                    call.detached = False
                elif not connection.wait(call, deadline):
                    raise self._timed_out(call)
                call = resume(steps, call)
        except StopIteration as stop:
            result: T = stop.value
            return result
