"""A connection that the tasks of one event loop share. Any of them may be cancelled at any time."""

import asyncio
import socket
from collections import deque
from time import monotonic

from ._session import SPIN_SECONDS, Call, Session


class Connection:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._loop = asyncio.get_running_loop()
        self._descriptor = session.socket.fileno()
        self._waiting: dict[Call, asyncio.Future[None]] = {}
        self._output: deque[tuple[Call, memoryview]] = deque()
        self._spin_until = 0.0
        self._spinning = False
        self._loop.add_reader(self._descriptor, self._read)

    async def exchange(self, call: Call, deadline: float | None) -> bool:
        """Sends a call and waits for its outcome. False at the deadline."""
        message = self.session.encode(call)
        if call.done:
            return True
        answered = self._waiting[call] = self._loop.create_future()
        self._output.append((call, memoryview(message)))
        if len(self._output) == 1 and not self._write():
            self._loop.add_writer(self._descriptor, self._write_more)
        self._spin_until = monotonic() + SPIN_SECONDS
        if not self._spinning:
            self._spin()
        try:
            await asyncio.wait_for(answered, None if deadline is None else deadline - monotonic())
        except asyncio.TimeoutError:
            return call.done
        finally:
            self._waiting.pop(call, None)
        return True

    def _spin(self) -> None:
        """A loop that has a callback ready polls its sockets instead of sleeping."""
        self._spinning = bool(self._waiting) and monotonic() < self._spin_until
        if self._spinning:
            self._loop.call_soon(self._spin)

    def _write(self) -> bool:
        """True once nothing is left."""
        try:
            while self._output:
                call, rest = self._output[0]
                sent = self.session.socket.send(rest, socket.MSG_NOSIGNAL)
                if sent < len(rest):
                    self._output[0] = call, rest[sent:]
                    continue
                call.sent = True
                self._output.popleft()
        except BlockingIOError:
            return False
        except OSError as error:
            self._output.clear()
            self.session.stop_sending(f"cannot send to the daemon: {error.strerror}")
        return True

    def _write_more(self) -> None:
        if self._write():
            self._loop.remove_writer(self._descriptor)

    def _read(self) -> None:
        self.session.receive()
        if self.session.ended:
            self.end("the connection has ended")
        self._wake()

    def _wake(self) -> None:
        for call in [call for call in self._waiting if call.done]:
            answered = self._waiting.pop(call)
            if not answered.done():
                answered.set_result(None)

    def end(self, why: str) -> None:
        self._loop.remove_reader(self._descriptor)
        self._loop.remove_writer(self._descriptor)
        self._output.clear()
        self.session.end(why)
        self._wake()
