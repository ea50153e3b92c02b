"""The follower under a stream of adds: through kills, and through the manual's roll-out."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from conftest import PROJECT, Daemon, eventually
from following import PARTITIONS, Follower, Topic, environment, positions, repeating
from test_remote import flags, port  # noqa: F401

import hotrow

KILLS = int(os.environ.get("HOTROW_TEST_KILLS", "3"))
ROWS = 16
TABLES = 26


class Adder:
    """Sends adds to the first column, and knows their sums."""

    def __init__(self, topic: Topic, tables: list[str]) -> None:
        self.topic, self.tables = topic, tables
        self.sums = np.zeros((len(tables), ROWS))
        self.ends = {f"rows/{partition}": 0 for partition in range(PARTITIONS)}
        self.random = random.Random(1)

    def send(self, _: int) -> None:
        for _ in range(3):
            table, id = self.random.randrange(len(self.tables)), self.random.randrange(ROWS)
            amount = self.random.randint(1, 9)
            record = {"table": self.tables[table], "op": "add", "id": id, "values": [amount, 0]}
            self.topic.put(record, id % PARTITIONS)
            self.sums[table, id] += amount
            self.ends[f"rows/{id % PARTITIONS}"] += 1
        self.topic.producer.poll(0)

    def check(self, client: hotrow.Client, names: list[str]) -> None:
        self.topic.send()
        for name, sums in zip(names, self.sums, strict=True):
            while positions(client, name) != self.ends:
                await_progress(client, name, sum(self.ends.values()))
            assert client.rows(name, np.arange(ROWS))[:, 0].tolist() == sums.tolist()


def await_progress(client: hotrow.Client, table: str = "t", end: int | None = None) -> None:
    """Returns at a random moment after the next write, or once the positions add up to `end`."""

    def written() -> int:
        return sum(positions(client, table).values())

    before = written()
    eventually(lambda: before == end or written() > before)
    time.sleep(random.uniform(0, 0.01))


def quick_flags(topic: Topic, folder: Path) -> list[object]:
    """The mock answers an idle fetch only at the end of its time."""
    (folder / "settings").write_text("fetch.wait.max.ms=5")
    return ["t", *topic.flags, "--kafka-config", folder / "settings"]


def restart(victim: Daemon | Follower) -> None:
    assert victim.process.poll() is None
    victim.kill()
    victim.start()


def test_every_add_counts_once_through_kills(start_daemon, tmp_path: Path) -> None:
    daemon, adder = start_daemon("--state-dir", str(tmp_path / "state")), Adder(Topic(), ["t"])
    with hotrow.Client(daemon.socket) as client:
        client.create("t", 2, ROWS)
        with Follower(daemon.socket, *quick_flags(adder.topic, tmp_path)) as follower:
            with repeating(adder.send, pause=0.005):
                for victim in [follower, daemon] * KILLS:
                    await_progress(client)
                    restart(victim)
            adder.check(client, ["t"])


def test_the_same_across_three_sidecars(start_daemon, flags, tmp_path, capfd) -> None:  # noqa: F811
    """Each has a follower, and all of those race for the one table."""
    daemons, adder = [start_daemon(*flags) for _ in range(3)], Adder(Topic(), ["t"])
    with ExitStack() as stack:
        clients = [stack.enter_context(hotrow.Client(daemon.socket)) for daemon in daemons]
        for client in clients:
            client.create("t", 2, ROWS, remote=True)
        arguments = quick_flags(adder.topic, tmp_path)
        followers = [stack.enter_context(Follower(d.socket, *arguments)) for d in daemons]
        with repeating(adder.send, pause=0.005):
            for turn in range(KILLS):
                # Rounds are shorter than a follower's start, so it must be seen to have begun.
                started = 0
                while started < (1 if turn else 3):
                    await_progress(clients[0])
                    started += capfd.readouterr().err.count("following topic")
                    assert all(follower.process.poll() is None for follower in followers)
                restart(daemons[(turn + 1) % 3])
                clients[(turn + 1) % 3].create("t", remote=True)
                await_progress(clients[0])
                restart(followers[turn % 3])
        for client in clients:
            adder.check(client, ["t"])


class Reader:
    """Looks up every row of every table in one request. The second column is the release."""

    def __init__(self, client: hotrow.Client) -> None:
        self.client = client
        self.features = [hotrow.Feature(f"live/t{t}", np.arange(ROWS)) for t in range(TABLES)]
        self.sums = np.zeros((TABLES, ROWS))
        self.releases: list[int] = []

    def read(self, _: int) -> None:
        rows = np.stack(self.client.lookup(self.features).outputs)
        (release,) = np.unique(rows[..., 1])
        assert (rows[..., 0] >= self.sums).all(), "a read has gone back in time"
        self.sums = rows[..., 0]
        if release not in self.releases[-1:]:
            self.releases.append(int(release))


def write_release(adder: Adder, release: int, path: Path) -> None:
    """As a trainer would that has read the topic so far."""
    numpy = pytest.importorskip("safetensors.numpy", reason="safetensors is not installed")
    rows = np.stack([adder.sums, np.full_like(adder.sums, release)], -1).astype(np.float32)
    metadata = {"hotrow_positions": json.dumps(adder.ends)}
    numpy.save_file(dict(zip(adder.tables, rows, strict=True)), path, metadata)


def guide_steps() -> list[str]:
    page = (PROJECT.parent.parent / "docs/guides/rollout.md").read_text()
    section = page.split("## Rolling out under a stream\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


class Shell:
    def __init__(self, daemon: Daemon, topic: Topic) -> None:
        variables = environment(daemon.socket) | {"BROKERS": topic.brokers}
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            ["bash", "-e"], cwd=daemon.folder, env=variables, start_new_session=True, **pipes
        )

    def paste(self, commands: str) -> None:
        print(commands, "echo pasted", sep="\n", file=self.process.stdin, flush=True)
        assert "pasted\n" in self.process.stdout

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def test_the_guides_roll_out_and_rollback(start_daemon) -> None:
    daemon = start_daemon()
    adder = Adder(Topic(), [f"t{t}" for t in range(TABLES)])
    write_release(adder, 1, daemon.folder / "ranker-1.safetensors")
    for turn in range(50):
        adder.send(turn)
    write_release(adder, 2, daemon.folder / "ranker-2.safetensors")
    adder.topic.send()
    serve, prepare, switch, roll_back = guide_steps()
    with ExitStack() as stack:
        shell = Shell(daemon, adder.topic)
        stack.callback(shell.close)
        shell.paste(serve)
        readers = [Reader(stack.enter_context(hotrow.Client(daemon.socket))) for _ in range(2)]
        with repeating(adder.send, *[reader.read for reader in readers], pause=0.01):
            for step in "", prepare, switch, roll_back:
                shell.paste(step)
                sent = adder.sums.sum()
                eventually(lambda sent=sent: all(r.sums.sum() > sent for r in readers))
        assert [reader.releases for reader in readers] == [[1, 2, 1]] * 2
        adder.topic.send()
        shell.paste("$follow live --once")
        adder.check(readers[0].client, [f"live/{name}" for name in adder.tables])
