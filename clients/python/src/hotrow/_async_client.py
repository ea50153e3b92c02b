"""The asyncio client."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec

from . import _browsing, _lookups, _searches, _tables, errors
from ._async_connection import Connection
from ._attach.attached import Attached
from ._base import ATTEMPTS, RETRY_SECONDS, BaseClient, Repeatable, resume
from ._session import Session, Steps, T

P = ParamSpec("P")


def _method(
    steps: Callable[Concatenate[Session, P], Steps[T]], alone: bool = False
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(steps)
    async def method(client: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        apart = alone and not client._needs_shared(args, kwargs)
        return await client._run(lambda session: steps(session, *args, **kwargs), apart)

    return method


class AsyncClient(BaseClient):
    """Client's methods as coroutines. The tasks of one event loop share a connection."""

    call = _method(_tables.call)
    hello = _method(_tables.hello)
    stats = _method(_tables.stats)
    tables = _method(_tables.tables)
    create = _method(_tables.create)
    load = _method(_tables.load, alone=True)
    load_all = _method(_tables.load_all, alone=True)
    snapshot = _method(_tables.snapshot, alone=True)
    drop = _method(_tables.drop)
    rename = _method(_tables.rename)
    labels = _method(_tables.labels)
    get = _method(_browsing.get)
    scan = _method(_browsing.scan)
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

    async def attach(self, *tables: str) -> Attached:
        """The result's lookups send no request, so they are plain functions."""
        return await asyncio.to_thread(Attached, self, tables)

    def _forget(self) -> None:
        super()._forget()
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}

    def __del__(self) -> None:
        """An event loop would keep its connection for as long as it runs."""
        for loop, connection in getattr(self, "_connections", {}).items():
            if not connection.session.ended:
                with contextlib.suppress(RuntimeError):  # The loop is closed.
                    loop.call_soon_threadsafe(connection.end, "the client was dropped")

    async def close(self) -> None:
        """Ends this event loop's connection, with its tickets, buffers and temporary tables."""
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            connection.end("the client was closed")
        self._temporaries.forget_ended()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _connect(self) -> Connection:
        deadline = time.monotonic() + self.connect_timeout
        while not (session := self._try_connect(deadline)):
            await asyncio.sleep(RETRY_SECONDS)
        return Connection(session)

    async def _shared(self) -> Connection:
        loop = asyncio.get_running_loop()
        connection = self._connections.get(loop)
        if connection and not connection.session.loss:
            return connection
        for closed in [other for other in list(self._connections) if other.is_closed()]:
            self._connections.pop(closed, None)
        fresh = await self._connect()
        connection = self._connections.get(loop)
        if connection and not connection.session.loss:
            fresh.end("another task has connected")
            return connection
        self._connections[loop] = fresh
        return fresh

    async def _run(self, start: Callable[[Session], Steps[T]], alone: bool) -> T:
        attempts = ATTEMPTS
        while True:
            connection = await (self._connect() if alone else self._shared())
            try:
                return await self._drive(connection, start(connection.session))
            except Repeatable as error:
                attempts -= 1
                closed = not alone and asyncio.get_running_loop() not in self._connections
                if not attempts or closed:
                    raise errors.Disconnected(str(error)) from None
            finally:
                if alone:
                    connection.end("its request has ended")

    async def _drive(self, connection: Connection, steps: Steps[T]) -> T:
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        try:
            call = next(steps)
            while await connection.exchange(call, deadline):
                call = resume(steps, call)
        except StopIteration as stop:
            result: T = stop.value
            return result
        raise self._timed_out(call)
