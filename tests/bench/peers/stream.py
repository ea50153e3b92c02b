"""For the cases follow/*: feeds a durable table through librdkafka's mock cluster and a follower.

It takes the rows of a record, the rows a second and the seconds, and answers on its input. Each
record has rows of its own, and is timed from when it was due until a lookup shows its last one.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgpack
import numpy as np
from confluent_kafka import Producer
from numpy.typing import NDArray

import hotrow

DIM = 128
PARTITIONS = 4
PEERS = Path(__file__).parent
PATIENCE_SECONDS = 60


class Stream:
    def __init__(self, client: hotrow.Client, rows: int, records: int) -> None:
        self.client = client
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (broker,) = self.producer.list_topics("rows", PATIENCE_SECONDS).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"
        self.ids = np.random.default_rng(1).permutation(rows * records).reshape(records, rows)
        data = np.ones((rows, DIM), np.float16).tobytes()
        self.values = {"dtype": "float16", "shape": [rows, DIM], "data": data}
        client.create("rows", DIM, self.ids.size, row_type="float16")

    def send(self, record: int) -> None:
        value = msgpack.packb(
            {"op": "add", "ids": self.ids[record].tolist(), "values": self.values}
        )
        self.producer.produce("rows", value, partition=record % PARTITIONS)

    def shown(self, records: NDArray[np.intp]) -> NDArray[np.intp]:
        return records[self.client.rows("rows", self.ids[records, -1])[:, 0] != 0]

    def delays(self, first: int, end: int, a_second: float) -> NDArray[np.float64]:
        """In seconds, for the records from `first` up to `end`."""
        due = time.monotonic() + (np.arange(end) - first) / a_second
        delays = np.full(end, np.nan)
        oldest = sent = first
        while oldest < end:
            now = time.monotonic()
            assert now < due[-1] + PATIENCE_SECONDS, "a record never came"
            while sent < end and due[sent] <= now:
                self.send(sent)
                sent += 1
            self.producer.poll(0)
            shown = self.shown(oldest + np.flatnonzero(np.isnan(delays[oldest:sent])))
            delays[shown] = time.monotonic() - due[shown]
            while oldest < sent and not np.isnan(delays[oldest]):
                oldest += 1
            time.sleep(0.001)
        return delays[first:]

    def check(self) -> None:
        for ids in np.array_split(self.ids.ravel(), 100):
            assert (self.client.rows("rows", ids) == 1).all(), "an add did not count once"


def measure(client: hotrow.Client, rows: int, rate: float, seconds: float) -> list[float]:
    records = PARTITIONS + round(rate * seconds / rows)
    stream = Stream(client, rows, records)
    # A broker answers a waiting fetch when a record comes, but the mock only after this time.
    Path("settings").write_text("fetch.wait.max.ms=5")
    command = [sys.executable, "-Bm", "hotrow", "follow", "rows", "--socket", client.socket]
    command += ["--kafka", stream.brokers, "--topic", "rows", "--kafka-config", "settings"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(PEERS)}) as follower:
        try:
            stream.delays(0, PARTITIONS, 1000)  # until it has started
            start = time.monotonic()
            delays = stream.delays(PARTITIONS, records, rate / rows)
            reached = len(delays) * rows / (time.monotonic() - start)
        finally:
            follower.kill()
    stream.check()
    return [*(1000 * np.quantile(delays, [0.5, 0.99])), reached]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.environ["PATH"] = f"{PEERS.parent}{os.pathsep}{os.environ['PATH']}"
    with hotrow.serve(backend="cpu", state_dir=Path("state").resolve()) as served:
        figures = measure(served, int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
    os.write(0, json.dumps(figures).encode() + b"\n")
