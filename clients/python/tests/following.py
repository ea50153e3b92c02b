"""For the tests of the follower: ways to run it, and a topic on librdkafka's mock cluster."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest import mock

import pytest
from conftest import PROJECT

import hotrow
from hotrow.__main__ import main

PARTITIONS = 4  # of each topic that the mock makes


def environment(socket: str) -> dict[str, str]:
    path = os.pathsep.join([str(PROJECT / "src"), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": path, "HOTROW_SOCKET": socket}


def positions(client: hotrow.Client, table: str = "t") -> dict[str, int]:
    """Without the follower's marks."""
    return {name: at for name, at in client.tables()[table]["positions"].items() if name[0] != "#"}


def follow(socket: str, *arguments: object) -> str | None:
    """Runs the command in this process, and gives the message with which it fails."""
    with mock.patch.object(signal, "signal"):
        try:
            main(["follow", "--socket", socket, *map(str, arguments)])
        except SystemExit as end:
            return str(end.code)
    return None


class Follower:
    """The command in a process of its own, which writes to the test's standard error."""

    def __init__(self, socket: str, *arguments: object) -> None:
        self.command = [sys.executable, "-m", "hotrow", "follow", *map(str, arguments)]
        self.socket = socket
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, env=environment(self.socket))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


class Topic:
    """It lives on a broker of its own, inside the producer."""

    def __init__(self, name: str = "rows", linger_ms: int = 1) -> None:
        self.kafka = pytest.importorskip("confluent_kafka", reason="there is no confluent-kafka")
        pytest.importorskip("orjson", reason="there is no orjson")
        settings = {
            "linger.ms": linger_ms,
            "enable.idempotence": True,
            "logger": logging.getLogger("mock"),
        }
        self.producer = self.kafka.Producer({"test.mock.num.brokers": 1} | settings)
        (broker,) = self.producer.list_topics(name, 30).brokers.values()
        self.name = name
        self.brokers = f"{broker.host}:{broker.port}"
        self.flags = ["--kafka", self.brokers, "--topic", name]

    def put(self, value: Any, partition: int = 0, **message: Any) -> None:
        encoded = json.dumps(value) if isinstance(value, dict) else value
        self.producer.produce(self.name, encoded, partition=partition, **message)

    def send(self, *values: Any, **message: Any) -> None:
        for value in values:
            self.put(value, **message)
        assert self.producer.flush(30) == 0


@contextmanager
def repeating(*steps: Callable[[int], object], pause: float) -> Iterator[None]:
    """Calls each step with 0, 1, 2, ... on a thread of its own, and raises what they raise."""
    stop, failures = threading.Event(), []

    def repeat(step: Callable[[int], object]) -> None:
        try:
            for turn in count():
                step(turn)
                if stop.wait(pause):
                    return
        except BaseException as failure:
            failures.append(failure)

    threads = [threading.Thread(target=repeat, args=(step,)) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
