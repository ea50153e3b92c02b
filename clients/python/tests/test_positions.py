"""Streams of adds count once, whoever is killed. $HOTROW_TEST_KILLS asks for more kills."""

import asyncio
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from conftest import Daemon, eventually, python_blocks
from test_remote import flags, port  # noqa: F401

import hotrow

KILLS = int(os.environ.get("HOTROW_TEST_KILLS", "4"))
ROWS = 32
Start = Callable[..., Daemon]


def ids_at(source: str, position: int) -> list[int]:
    return random.Random(f"{source} {position}").choices(range(ROWS), k=5)


def add(client: hotrow.Client, source: str, position: int, **more: object) -> bool:
    ids = ids_at(source, position)
    ones = np.ones((len(ids), 1))
    return client.update("t", ids, ones, op="add", source=source, position=position, **more).applied


def positions(client: hotrow.Client) -> dict[str, int]:
    return client.tables()["t"]["positions"]


def check_sums(client: hotrow.Client, ends: dict[str, int]) -> None:
    eventually(lambda: positions(client) == ends)
    ids = [i for source, end in ends.items() for at in range(end) for i in ids_at(source, at + 1)]
    assert client.rows("t", range(ROWS))[:, 0].tolist() == np.bincount(ids, None, ROWS).tolist()


def kill_beside(feeders: list[Callable[[threading.Event], int]], kill: Callable) -> list[int]:
    stop, seeded = threading.Event(), random.Random(20)
    with ThreadPoolExecutor(len(feeders)) as threads:
        fed = [threads.submit(feeder, stop) for feeder in feeders]
        try:
            for _ in range(KILLS):
                time.sleep(seeded.uniform(0.03, 0.08))
                kill(seeded)
        finally:
            stop.set()
    return [each.result() for each in fed]


def test_both_clients_feed_a_daemon_that_is_killed(start_daemon: Start) -> None:
    daemon = start_daemon("--state-dir", "state", "--checkpoint-after", "64K")
    client = hotrow.Client(daemon.socket, connect_timeout=30)
    client.create("t", 1, keys="sparse")
    reached = {"blocking": 0, "asyncio": 0}

    def feed(stop: threading.Event) -> int:
        while not stop.is_set():
            add(client, "blocking", reached["blocking"] + 1)
            reached["blocking"] += 1
        return reached["blocking"]

    async def feed_in_a_task(stop: threading.Event) -> int:
        async with hotrow.AsyncClient(daemon.socket, connect_timeout=30) as own:
            while not stop.is_set():
                at = reached["asyncio"] + 1
                ids = ids_at("asyncio", at)
                await own.update("t", ids, [[1]] * 5, op="add", source="asyncio", position=at)
                reached["asyncio"] = at
        return reached["asyncio"]

    def kill(_: random.Random) -> None:
        """Only once both have got on, since a client tries three times."""
        before = dict(reached)
        eventually(lambda: all(reached[source] > before[source] for source in before))
        daemon.kill()
        daemon.start()

    kill_beside([feed, lambda stop: asyncio.run(feed_in_a_task(stop))], kill)
    check_sums(client, reached)
    client.close()


@pytest.fixture
def fleet(start_daemon: Start, flags: list[str]) -> Iterator[list[tuple[Daemon, hotrow.Client]]]:  # noqa: F811
    """The last sidecar holds only a few rows. Each joins again when it starts."""
    with ExitStack() as stack:
        daemons = [start_daemon(*flags) for _ in range(3)]
        clients = [stack.enter_context(hotrow.Client(d.socket, timeout=60)) for d in daemons]
        clients[0].create("t", 1, keys="sparse", remote=True)
        for place in 1, 2:
            join(clients[place], place)
        yield list(zip(daemons, clients, strict=True))


def join(client: hotrow.Client, place: int) -> None:
    client.create("t", remote=True, host_rows=4 if place == 2 else None)


def test_three_sidecars_that_are_killed_count_each_batch_once(fleet: list) -> None:
    """Two feeders race to send the same stream, and a third has its own."""

    def feeder(source: str, seed: int) -> Callable[[threading.Event], int]:
        def feed(stop: threading.Event) -> int:
            seeded, reached = random.Random(seed), 0
            with ExitStack() as stack:
                own = [hotrow.Client(d.socket, connect_timeout=0) for d, _ in fleet]
                for client in own:
                    stack.enter_context(client)
                sure = False
                while not (stop.is_set() and sure):
                    try:
                        add(seeded.choice(own), source, reached + 1)
                        reached, sure = reached + 1, True
                    except (hotrow.Disconnected, hotrow.NotFound, hotrow.Busy):
                        sure = False
            return reached

        return feed

    def kill(seeded: random.Random) -> None:
        daemon, client = fleet[place := seeded.randrange(3)]
        daemon.kill()
        daemon.start()
        client.close()
        join(client, place)

    first, second, third = kill_beside([feeder("a", 1), feeder("a", 2), feeder("b", 3)], kill)
    assert min(first, second, third) > 0
    for _, client in fleet:
        check_sums(client, {"a": max(first, second), "b": third})


def test_a_fleet_judges_positions_as_one_table_does(fleet: list) -> None:
    first, second, bounded = (client for _, client in fleet)
    assert add(first, "a", 1, if_position=0)
    for client in second, bounded, first:
        assert not add(client, "a", 1, if_position=0)
        assert positions(client) == {"a": 1}
        assert not client.delete("t", range(ROWS), source="a", position=0).applied
        with pytest.raises(hotrow.Conflict, match="is at 1"):
            add(client, "a", 3, if_position=2)
        with pytest.raises(hotrow.BadRequest, match="both or neither"):
            client.delete("t", [1], source="a")
        check_sums(client, {"a": 1})
    for position in 9, 10, 2**63 - 2, 2**63 - 1:
        assert bounded.delete("t", [], source="b", position=position).applied
        assert not first.update("t", [], np.ones((0, 1)), source="b", position=position).applied
    assert second.update("t", [99], tags=[1], source="c", position=0).missing == 1
    assert positions(second) == {"a": 1, "b": 2**63 - 1, "c": 0}
    for number in range(second.hello()["limits"]["sources"] - 3):
        second.delete("t", [], source=str(number), position=1)
    with pytest.raises(hotrow.TooLarge, match="at most 1024"):
        add(first, "one more", 1)
    first.drop("t")
    join(first, 0)
    assert positions(first) == positions(second)


@pytest.mark.parametrize("renamed", [False, True])
def test_a_new_generation_starts_at_the_positions_of_its_snapshot(
    fleet: list, renamed: bool
) -> None:
    first, second, _ = (client for _, client in fleet)
    add(second, "a", 1)
    add(first, "a", 2)
    first.snapshot("t", "t.safetensors")
    add(first, "a", 3)
    add(first, "b", 1)
    if renamed:
        first.load("next", "t.safetensors", remote=True, temporary=True)
        first.rename({"next": "t"}, replace=True)
    else:
        first.load("t", "t.safetensors", remote=True, replace=True)
    assert [add(second, "a", position) for position in (2, 3)] == [False, True]
    for _, client in fleet:
        check_sums(client, {"a": 3})


def test_the_manuals_consumer_may_run_twice(client: hotrow.Client) -> None:
    client.create("clicks", 1, keys="sparse")
    batches = [([7], [[1]]), ([7, 8], [[1], [2]]), ([8], [[5]])]
    (block,) = (text for text in python_blocks("guides/durability.md") if "if_position" in text)
    exec(block, names := {})
    for end in 2, 3, 3:
        names["consume"](client, batches[:end])
    assert client.rows("clicks", [7, 8]).tolist() == [[2], [7]]
