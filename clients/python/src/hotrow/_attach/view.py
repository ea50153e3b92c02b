"""A view of libhotrow's. Any thread may use it, and it is detached when none holds it."""

from __future__ import annotations

import ctypes
import os
import time
import weakref
from collections.abc import Callable, Iterable, Sequence

from .. import errors
from .._base import RETRY_SECONDS, BaseClient
from . import library

_PASSING = {kind.code: kind for kind in (errors.Disconnected, errors.TimedOut)}


def encode_name(table: str) -> bytes:
    if not isinstance(table, str) or "\0" in table:
        raise errors.BadRequest(f"{table!r} is no name of a table")
    return table.encode(errors="surrogateescape")


class View:
    """It waits for a daemon that is starting as long as its client would.

    `device` is the number that CUDA gives a GPU in this process, or else the host.
    """

    def __init__(
        self, client: BaseClient, tables: Iterable[str], device: int = library.DEVICE_HOST
    ) -> None:
        self.device = device
        self.tables = list(dict.fromkeys(tables))
        self._library = library.load()
        self._gather = self._library.hotrow_gather
        self._patience = client.connect_timeout
        self._handle = ctypes.c_void_p()
        milliseconds = 0 if client.timeout is None else min(1 + client.timeout * 1e3, 2**32 - 1)
        options = library.Options(os.fsencode(client.socket), int(milliseconds))
        self._persist(lambda: self._attach(options))
        # At exit, other threads may still be gathering.
        weakref.finalize(self, self._library.hotrow_detach, self._handle).atexit = False

    def _error(self, code: int, message: bytes) -> errors.Error:
        name, text = self._library.hotrow_code_name(code).decode(), message.decode(errors="replace")
        return _PASSING[name](text) if name in _PASSING else errors.from_reply(name, text)

    def _outcome(self, code: int) -> errors.Error | None:
        return self._error(code, self._library.hotrow_view_message()) if code else None

    def _persist(self, attempt: Callable[[], errors.Error | None]) -> None:
        deadline = time.monotonic() + self._patience
        while error := attempt():
            if error.code not in _PASSING or time.monotonic() > deadline:
                try:
                    raise error
                finally:
                    del error  # Its traceback would keep the view in a cycle.
            time.sleep(RETRY_SECONDS)

    def _attach(self, options: library.Options) -> errors.Error | None:
        names = (ctypes.c_char_p * (len(self.tables) + 1))(*map(encode_name, self.tables))
        connection = ctypes.c_void_p()
        try:
            code = self._library.hotrow_connect(options, connection) or self._library.hotrow_attach(
                connection, names, self.device, self._handle
            )
            return self._error(code, self._library.hotrow_message(connection)) if code else None
        finally:
            self._library.hotrow_close(connection)

    def gather(self, address: int, stream: int | None = None) -> None:
        """`address` is that of a GatherArgs. A gather changes nothing, so it may be repeated."""
        if self._gather(self._handle, address, stream):
            self._persist(lambda: self._outcome(self._gather(self._handle, address, stream)))

    def take_failure(self) -> errors.Error | None:
        """The first among the gathers on a GPU that have ended, and that nobody waited for."""
        return self._outcome(self._library.hotrow_view_check(self._handle))

    def _describe(self) -> Sequence[library.ViewTable]:
        described = (library.ViewTable * len(self.tables))()
        self._library.hotrow_view_status(self._handle, described)
        return list(described)

    def dims(self) -> dict[str, int]:
        """0 for a table that cannot be read now. A gather from it says why."""
        return {name: table.dim for name, table in zip(self.tables, self._describe(), strict=True)}

    def traffic(self) -> tuple[int, int]:
        """The ids that a view on a GPU has looked up, and those of them that missed a cache."""
        described = self._describe()
        return sum(table.ids for table in described), sum(table.misses for table in described)
