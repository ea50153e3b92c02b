"""The blocking client."""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from . import _browsing, _lookups, _searches, _tables, errors
from ._attach.attached import Attached
from ._base import ATTEMPTS, RETRY_SECONDS, BaseClient, Repeatable, resume
from ._blocking import Connection
from ._session import Session, Steps, T

P = ParamSpec("P")


def _drive(client: Client, connection: Connection, steps: Steps[T]) -> T:
    deadline = math.inf if client.timeout is None else time.monotonic() + client.timeout
    try:
        call = next(steps)
        while True:
            if not call.sent and not connection.send(call, deadline):
                raise client._timed_out(call)
            if call.detached:
                call.detached = False
            elif not connection.wait(call, deadline):
                raise client._timed_out(call)
            call = resume(steps, call)
    except StopIteration as stop:
        result: T = stop.value
        return result


def blocking(
    steps: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate[Client, P], T]:
    """Makes a function of a client, which runs the steps on its connection."""

    @functools.wraps(steps)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        attempts = ATTEMPTS
        while True:
            connection = client._shared()
            try:
                return _drive(client, connection, steps(connection.session, *args, **kwargs))
            except Repeatable as error:
                attempts -= 1
                if not attempts or not client._connection:
                    raise errors.Disconnected(str(error)) from None

    return method


def _alone(
    steps: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate[Client, P], T]:
    """The same on a connection of its own, so that it holds up no other request."""
    shared = blocking(steps)

    @functools.wraps(steps)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if client._needs_shared(args, kwargs):
            return shared(client, *args, **kwargs)
        for _ in range(ATTEMPTS):
            connection = client._connect()
            try:
                return _drive(client, connection, steps(connection.session, *args, **kwargs))
            except Repeatable as error:
                loss = str(error)
            finally:
                connection.session.end("its request has ended")
        raise errors.Disconnected(loss)

    return method


class Client(BaseClient):
    """A client of hotrowd. Threads may share it, and it may be forked, copied and pickled."""

    call = blocking(_tables.call)
    hello = blocking(_tables.hello)
    stats = blocking(_tables.stats)
    tables = blocking(_tables.tables)
    create = blocking(_tables.create)
    load = _alone(_tables.load)
    load_all = _alone(_tables.load_all)
    snapshot = _alone(_tables.snapshot)
    drop = blocking(_tables.drop)
    rename = blocking(_tables.rename)
    labels = blocking(_tables.labels)
    get = blocking(_browsing.get)
    scan = blocking(_browsing.scan)
    update = blocking(_tables.update)
    delete = blocking(_tables.delete)
    alloc = blocking(_tables.alloc)
    free = blocking(_tables.free)
    lookup = blocking(_lookups.lookup)
    rows = blocking(_lookups.rows)
    prefetch = blocking(_lookups.prefetch)
    release = blocking(_lookups.release)
    topk = blocking(_searches.topk)
    select = blocking(_searches.select)

    def attach(self, *tables: str) -> Attached:
        """Maps the tables, so that this process looks their rows up itself."""
        return Attached(self, tables)

    def _forget(self) -> None:
        super()._forget()
        self._connection: Connection | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy one that is held

    def close(self) -> None:
        """Ends the connection, with its tickets, buffers and temporary tables."""
        connection, self._connection = self._connection, None
        if connection:
            connection.session.end("the client was closed")
        self._temporaries.forget_ended()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self) -> Connection:
        deadline = time.monotonic() + self.connect_timeout
        while not (session := self._try_connect(deadline)):
            time.sleep(RETRY_SECONDS)
        return Connection(session)

    def _shared(self) -> Connection:
        connection = self._connection
        if connection and not connection.session.loss:
            return connection
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._connection or self._connection.session.loss:
                self._connection = self._connect()
            return self._connection
