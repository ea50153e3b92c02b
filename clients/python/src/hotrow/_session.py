"""One connection's state, without any waiting: its open calls, and what it owns in the daemon.

A method is a generator that yields a Call and is sent its result, so that the blocking client and
the asyncio client run the same code. One thread at a time may encode, and one receive.
"""

from __future__ import annotations

import array
import contextlib
import os
import socket
import weakref
from collections import deque
from collections.abc import Callable, Generator, Mapping, Set
from typing import Any, TypeVar

import msgpack

from . import errors
from ._temporary import NAMING_METHODS, Temporaries

T = TypeVar("T")
Map = dict[str, Any]

SPIN_SECONDS = 200e-6  # A sleeping thread can take most of this to wake.

_READ_BYTES = 1 << 18
_ANCILLARY_BYTES = socket.CMSG_SPACE(64)
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC)


class Call:
    """A request, and later its reply. With `detached`, the first yield only sends it."""

    __slots__ = ("method", "arguments", "detached", "sent", "done", "result", "error")

    def __init__(self, method: str, arguments: Map, detached: bool = False) -> None:
        self.method = method
        self.arguments = arguments
        self.detached = detached
        self.sent = False
        self.done = False
        self.result: Map = {}
        self.error: errors.Error | None = None


Steps = Generator[Call, Map, T]


class Handle:
    """A ticket or a buffer in the daemon. One that is dropped is given up with the next request."""

    def __init__(self, session: Session, key: str, number: int, method: str) -> None:
        self._session = weakref.ref(session)
        self._notices = session.notices
        self._notice: bytes | None = msgpack.packb([2, method, [{key: number}]])
        self.key = key
        self.number = number

    def lives_on(self, session: Session) -> bool:
        return self._notice is not None and self._session() is session

    def number_on(self, session: Session) -> int:
        """A restarted daemon may have given the number to something else."""
        if not self.lives_on(session):
            raise errors.NotFound(f"{self.key} {self.number} has ended, or its connection has")
        return self.number

    def ended(self) -> None:
        self._notice = None

    def __del__(self) -> None:
        if self._notice:
            self._notices.append(self._notice)


class Descriptor:
    """A file descriptor that came with a reply, closed when nothing holds it."""

    def __init__(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, os.close, number)


class Session:
    def __init__(self, connected: socket.socket, temporaries: Temporaries) -> None:
        connected.setblocking(False)
        self.socket = connected
        self.loss: str | None = None  # why the connection takes no more requests
        self.ended = False  # Until then, the calls that were sent may still be answered.
        self.notices: deque[bytes] = deque()
        self.dims: dict[str, int] = {}
        self.pools: dict[str, Any] = {}
        self._temporaries = temporaries
        self._calls: dict[int, Call] = {}
        self._number = 0
        self._descriptors: deque[Descriptor] = deque()
        self._input = memoryview(bytearray(_READ_BYTES))
        self._pack = _packer()
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, unicode_errors="surrogateescape")
        # Closed only when no thread can be using the descriptor's number.
        weakref.finalize(self, connected.close)
        _sessions.add(self)

    def encode(self, call: Call) -> bytes:
        """The call's message, after the notices that are due."""
        if self._temporaries:
            self._temporaries.check(self, call.method, call.arguments)
        number = self._number = self._number % 0xFFFFFFFF + 1
        try:
            message = self._pack((0, number, call.method, (call.arguments,)))
        except (TypeError, OverflowError, ValueError) as error:
            raise errors.BadRequest(f"cannot send {call.method}: {error}") from None
        if len(message) > _READ_BYTES:
            self._pack = _packer()  # It keeps the memory of its longest message.
        self._calls[number] = call
        if self.ended:
            self.end("the connection has ended")
        if self.notices:
            return b"".join([self.notices.popleft() for _ in range(len(self.notices))] + [message])
        return message

    def receive(self) -> bool:
        """Reads once, and completes the calls that are answered. False if nothing was there."""
        try:
            size, ancillary, _, _ = self.socket.recvmsg_into(
                (self._input,), _ANCILLARY_BYTES, _RECEIVE_FLAGS
            )
            for _, _, data in ancillary:
                self._descriptors.extend(map(Descriptor, array.array("i", data)))
            if size == 0:
                self.end("the daemon closed the connection")
            self._unpacker.feed(self._input[:size])
            for _, number, error, result in self._unpacker:
                self._complete(number, error, result)
        except BlockingIOError:
            return False
        except (OSError, ValueError, TypeError, KeyError) as error:
            self.end(f"cannot read the daemon's reply: {error}")
        except BaseException:
            self.end("a read was interrupted")
            raise
        return True

    def _complete(self, number: int, error: list[str] | None, result: Map) -> None:
        if error and number == 0:
            self.end(error[1], error[0])
            return
        call = self._calls[number]
        if error:
            call.error = errors.from_reply(error[0], error[1])
        elif call.method == "alloc":
            result["buffer"] = Handle(self, "buffer", result["buffer"], "free")
            result["descriptor"] = self._descriptors.popleft() if self._descriptors else None
        elif "ticket" in result:
            result["ticket"] = Handle(self, "ticket", result["ticket"], "release")
        elif call.method in NAMING_METHODS:
            self._temporaries.note(self, call.method, call.arguments, result)
        call.result = result
        call.done = True
        self._calls.pop(number, None)

    def stop_sending(self, why: str) -> None:
        """The daemon answers the requests that it has got whole, and then closes the connection.

        Failing those calls now would report writes as failed that are about to be applied.
        """
        self.loss = self.loss or why
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def end(self, why: str, code: str | None = None) -> None:
        """Fails every open call, and wakes a thread that waits on the socket."""
        self.loss = self.loss or why
        why = why if code else self.loss
        self.ended = True
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.pools = {}
        for number, call in self._calls.copy().items():
            if not call.done:
                call.error = errors.from_reply(code, why) if code else errors.Disconnected(why)
                call.done = True
            self._calls.pop(number, None)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set | range):
        return list(value)
    raise TypeError(f"{value!r} is no value of the protocol")


def _packer() -> Callable[[object], bytes]:
    packer = msgpack.Packer(default=_plain, unicode_errors="surrogateescape")
    return packer.pack  # type: ignore[no-any-return]


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _leave_to_parent() -> None:
    for session in list(_sessions):
        session.loss = "the connection belongs to the parent process"
        session.ended = True
        session.socket.close()


os.register_at_fork(after_in_child=_leave_to_parent)
