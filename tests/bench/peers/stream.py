"""For the cases follow/*: feeds a durable table through librdkafka's mock cluster and a follower.

It takes the rows of a record, the rows a second, the seconds and the encoding, and answers on its
input. Each record has rows of its own. One for every hundred rows or so is timed, from when it was
due until a lookup shows its last row.
"""

import gc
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
ROW = np.arange(1, DIM + 1, dtype=np.float16) / DIM


class Stream:
    def __init__(self, client: hotrow.Client, rows: int, records: int, encoding: str) -> None:
        self.client = client
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (broker,) = self.producer.list_topics("rows", PATIENCE_SECONDS).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"
        self.ids = np.random.default_rng(1).permutation(rows * records).reshape(records, rows)
        self.stride = 1 if rows > 1 else 101  # That goes through all the partitions.
        # What a record starts with is made beforehand, to leave the processors to the follower.
        name, ids = ("ids", self.ids) if rows > 1 else ("id", self.ids[:, 0])
        values = np.broadcast_to(ROW, (*ids.shape[1:], DIM))
        if encoding == "json":
            self.starts = [f'{{"{name}": {of}, '.encode() for of in ids.tolist()]
            fields = {"op": "add", "values": values.tolist()}
            self.end = json.dumps(fields).encode()[1:]
        else:
            self.starts = [b"\x83" + msgpack.packb({name: of})[1:] for of in ids.tolist()]
            tensor = {"dtype": "float16", "shape": values.shape, "data": values.tobytes()}
            self.end = msgpack.packb({"op": "add", "values": tensor})[1:]
        client.create("rows", DIM, self.ids.size, row_type="float16")

    def send(self, first: int, end: int) -> None:
        for record in range(first, end):
            value = self.starts[record] + self.end
            self.producer.produce("rows", value, partition=record % PARTITIONS)
        self.producer.poll(0)

    def delays(
        self, follower: "subprocess.Popen[bytes]", first: int, end: int, a_second: float
    ) -> NDArray[np.float64]:
        """In seconds, for the records from `first` up to `end`."""
        timed = np.union1d(np.arange(first, end, self.stride), np.arange(end - PARTITIONS, end))
        delays = np.full(len(timed), np.nan)
        start, sent = time.monotonic(), first
        due = start + (timed - first) / a_second
        while (missing := np.isnan(delays)).any():
            now = time.monotonic()
            assert follower.poll() is None, "the follower has ended"
            assert now < due[-1] + PATIENCE_SECONDS, "a record never came"
            until = min(first + int((now - start) * a_second) + 1, end)
            self.send(sent, until)
            sent = until
            asked = np.flatnonzero(missing & (timed < sent))
            shown = asked[self.client.rows("rows", self.ids[timed[asked], -1])[:, 0] != 0]
            delays[shown] = time.monotonic() - due[shown]
            time.sleep(0.001)
        return delays

    def check(self) -> None:
        for ids in np.array_split(self.ids.ravel(), 100):
            assert (self.client.rows("rows", ids) == ROW).all(), "an add did not count once"


def measure(
    client: hotrow.Client, rows: int, rate: float, seconds: float, encoding: str
) -> list[float]:
    records = PARTITIONS + round(rate * seconds / rows)
    stream = Stream(client, rows, records, encoding)
    gc.freeze()  # Going through all the records would count as their delay.
    # A broker answers a waiting fetch when a record comes, but the mock only after this time.
    Path("settings").write_text("fetch.wait.max.ms=5")
    command = [sys.executable, "-Bm", "hotrow", "follow", "rows", "--socket", client.socket]
    command += ["--kafka", stream.brokers, "--topic", "rows", "--kafka-config", "settings"]
    path = os.pathsep.join(filter(None, [str(PEERS), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}) as follower:
        try:
            stream.delays(follower, 0, PARTITIONS, 1000)  # until it has started
            start = time.monotonic()
            delays = stream.delays(follower, PARTITIONS, records, rate / rows)
            reached = (records - PARTITIONS) * rows / (time.monotonic() - start)
        finally:
            follower.kill()
    stream.check()
    return [*(1000 * np.quantile(delays, [0.5, 0.99])), reached]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.environ["PATH"] = f"{PEERS.parent}{os.pathsep}{os.environ['PATH']}"
    with hotrow.serve(backend="cpu", state_dir=Path("state").resolve()) as served:
        figures = measure(
            served, int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
        )
    os.write(0, json.dumps(figures).encode() + b"\n")
