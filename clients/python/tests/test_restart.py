"""A daemon that stops cleanly answers all that it has read, and the clients pass that on."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgpack
import pytest
from conftest import Daemon, eventually

import hotrow

LARGE = bytes(1 << 23)  # many times what a socket holds


class Peer:
    """The daemon's end of a connection, played by the test."""

    def __init__(self, listener: socket.socket) -> None:
        self.socket = listener.accept()[0]
        self.socket.settimeout(20)
        self.messages = msgpack.Unpacker(max_buffer_size=0)

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.socket.close()

    def expect(self, method: str) -> int:
        while not (message := next(self.messages, None)):
            self.messages.feed(data := self.socket.recv(1 << 16))
            assert data
        assert message[2] == method
        return message[1]

    def reply(self, number: int, result: object, error: list[str] | None = None) -> None:
        self.socket.sendall(msgpack.packb([1, number, error, result]))


class Callers:
    """Threads that share a Client, or tasks that share an AsyncClient."""

    def __init__(self, kind: type, path: str) -> None:
        self.client = kind(path, timeout=60, connect_timeout=60)
        self.threads = ThreadPoolExecutor(9)
        self.loop = asyncio.new_event_loop()
        self.threads.submit(self.loop.run_forever)

    def start(self, method: str, /, **arguments: object) -> Future:
        return self.submit(self.client.call, method, **arguments)

    def submit(self, function: Callable, /, *args: object, **kwargs: object) -> Future:
        if isinstance(self.client, hotrow.Client):
            return self.threads.submit(function, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(function(*args, **kwargs), self.loop)

    def has_noticed_a_loss(self) -> bool:
        if isinstance(self.client, hotrow.Client):
            return bool(self.client._connection.session.loss)
        return bool(self.client._connections[self.loop].session.loss)

    def close(self) -> None:
        if closing := self.client.close():
            asyncio.run_coroutine_threadsafe(closing, self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.threads.shutdown()
        self.loop.close()


@pytest.fixture(params=[hotrow.Client, hotrow.AsyncClient])
def share(request: pytest.FixtureRequest) -> Iterator[Callable[[str], Callers]]:
    made = []
    yield lambda path: made.append(Callers(request.param, path)) or made[-1]
    for callers in made:
        callers.close()


@pytest.fixture
def listener(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[socket.socket]:
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    with socket.create_server("socket", family=socket.AF_UNIX) as listening:
        listening.settimeout(20)
        yield listening


@pytest.mark.parametrize("cut", [False, True])
def test_a_refused_send_fails_no_other_call_and_is_repeated(
    share: Callable[[str], Callers], listener: socket.socket, cut: bool
) -> None:
    callers = share("socket")
    applied = callers.start("update")
    with Peer(listener) as stopping:
        number = stopping.expect("update")
        if cut:
            refused = callers.start("delete", ids=LARGE)
            stopping.socket.recv(1)
        stopping.socket.shutdown(socket.SHUT_RD)
        if cut:
            while stopping.socket.recv(1 << 20):
                pass
        else:
            refused = callers.start("delete")
        eventually(callers.has_noticed_a_loss)
        stopping.reply(number, {"version": 7})
        if cut:
            stopping.reply(number + 1, None, ["bad_request", "the stream ends inside a message"])
    assert applied.result() == {"version": 7}
    with Peer(listener) as started:
        started.reply(started.expect("delete"), {"version": 8})
        assert refused.result() == {"version": 8}


def test_a_request_on_its_own_connection_is_repeated_too(
    share: Callable[[str], Callers], listener: socket.socket
) -> None:
    callers = share("socket")
    refused = callers.submit(callers.client.snapshot, "t", LARGE)
    with Peer(listener) as stopping:
        stopping.socket.recv(1)
    with Peer(listener) as started:
        started.reply(started.expect("snapshot"), {"version": 8})
        assert refused.result() == 8


def test_a_send_that_times_out_fails_no_other_call(listener: socket.socket) -> None:
    with hotrow.Client("socket") as client, ThreadPoolExecutor() as threads:
        applied = threads.submit(client.call, "update")
        with Peer(listener) as slow:
            number = slow.expect("update")
            client.timeout = 0.01
            with pytest.raises(hotrow.TimedOut):
                client.call("delete", ids=LARGE)
            slow.reply(number, {"version": 7})
            assert applied.result() == {"version": 7}


def test_every_add_that_is_applied_is_reported_so(
    share: Callable[[str], Callers], start_daemon: Callable[..., Daemon], tmp_path: Path
) -> None:
    daemon = start_daemon("--state-dir", str(tmp_path))
    callers = share(daemon.socket)
    callers.start("create", table="t", dim=1, rows=8).result()
    acknowledged = [0] * 8
    done = threading.Event()

    def add(row: int) -> None:
        while not done.is_set():
            adding = callers.start("update", table="t", ids=[row], values=[[1]], op="add")
            acknowledged[row] += not adding.exception()

    with ThreadPoolExecutor(8) as threads:
        adders = [threads.submit(add, row) for row in range(8)]
        try:
            for _ in range(3):
                before = sum(acknowledged)
                eventually(lambda before=before: sum(acknowledged) > before + 16)
                daemon.process.terminate()
                assert daemon.process.wait() == 0
                daemon.start()
        finally:
            done.set()
    assert not any(adder.exception() for adder in adders)
    with hotrow.Client(daemon.socket) as client:
        assert client.rows("t", range(8)).ravel().tolist() == acknowledged
