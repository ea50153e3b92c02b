"""A connection that threads share. One waiting thread reads, and hands the others their replies."""

import math
import os
import select
import socket
import threading
from time import monotonic

from ._session import SPIN_SECONDS, Call, Session

# A yield that takes this long shows a crowded core, where sleeping is the faster way to wait.
_LONG_YIELD_SECONDS = 500e-6
_RESPITE_SECONDS = 0.01
_SEND_FLAGS = int(socket.MSG_NOSIGNAL)


def _left(deadline: float) -> float | None:
    return None if deadline == math.inf else max(deadline - monotonic(), 0)


def _milliseconds_left(deadline: float) -> float | None:
    left = _left(deadline)
    return None if left is None else left * 1e3


class Connection:
    """`send` and `wait` return False at the deadline. A lost connection completes every call."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._sending = threading.Lock()
        self._reading = threading.Lock()
        self._news = threading.Condition()
        self._followers = 0
        self._spin_after = 0.0
        poller = select.poll()  # the reading thread's
        poller.register(session.socket, select.POLLIN)
        self._readable = poller.poll

    def send(self, call: Call, deadline: float) -> bool:
        session = self.session
        with self._sending:
            message = session.encode(call)
            try:
                call.sent = self._write(message, deadline)
                return call.sent
            except OSError as error:
                session.stop_sending(f"cannot send to the daemon: {error.strerror}")
            finally:
                if not call.sent:
                    session.stop_sending("a request was cut off")
        return self.wait(call, deadline)  # The daemon may yet say why it does not read.

    def _write(self, message: bytes, deadline: float) -> bool:
        rest: bytes | memoryview = message
        while True:
            try:
                sent = self.session.socket.send(rest, _SEND_FLAGS)
            except BlockingIOError:
                # A daemon whose replies go unread stops reading.
                self._read_if_free()
                poller = select.poll()
                poller.register(self.session.socket, select.POLLIN | select.POLLOUT)
                if not poller.poll(_milliseconds_left(deadline)):
                    return False
                continue
            if sent == len(rest):
                return True
            rest = memoryview(rest)[sent:]

    def _read_if_free(self) -> bool:
        if not self._reading.acquire(False):
            return False
        try:
            return self.session.receive()
        finally:
            self._reading.release()
            self._tell_followers()

    def _tell_followers(self) -> None:
        if self._followers:
            with self._news:
                self._news.notify_all()

    def wait(self, call: Call, deadline: float) -> bool:
        while not call.done:
            if self._reading.acquire(False):
                try:
                    return self._lead(call, deadline)
                finally:
                    self._reading.release()
                    self._tell_followers()
            if not self._follow(call, deadline):
                return call.done
        return True

    def _follow(self, call: Call, deadline: float) -> bool:
        with self._news:
            self._followers += 1
            try:
                return call.done or not self._reading.locked() or self._news.wait(_left(deadline))
            finally:
                self._followers -= 1

    def _lead(self, call: Call, deadline: float) -> bool:
        while not call.done:
            if not (self._spin() or self._readable(_milliseconds_left(deadline))):
                return False
            self.session.receive()
            if not call.done:
                self._tell_followers()
                if monotonic() > deadline:
                    return False
        return True

    def _spin(self) -> bool:
        """True as soon as there is something to read; False when it is time to sleep."""
        readable = self._readable
        before = monotonic()
        end = before + SPIN_SECONDS if before >= self._spin_after else before
        while before < end:
            if readable(0):
                return True
            os.sched_yield()
            if (now := monotonic()) - before > _LONG_YIELD_SECONDS:
                self._spin_after = now + _RESPITE_SECONDS
            before = now
        return False
