"""Temporary tables and rename, through both clients."""

import asyncio
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from conftest import Daemon, eventually

import hotrow
from hotrow import Feature


class Awaited:
    """An AsyncClient that is called like a Client."""

    def __init__(self, socket: str) -> None:
        self.client = hotrow.AsyncClient(socket)
        self.loop = asyncio.new_event_loop()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self.client, name)
        return lambda *args, **kwargs: self.loop.run_until_complete(method(*args, **kwargs))


@pytest.fixture(params=[hotrow.Client, Awaited])
def connect(request: pytest.FixtureRequest) -> Iterator[Callable[[str], Any]]:
    made = []
    yield lambda socket: made.append(request.param(socket)) or made[-1]
    for owner in made:
        owner.close()
        if isinstance(owner, Awaited):
            owner.loop.close()


def make(client: hotrow.Client, table: str, value: float, **options: object) -> hotrow.NewTable:
    made = client.create(table, 1, 2, **options)
    client.update(table, [0], [[value]])
    return made


def test_tables_appear_together_at_their_rename(client: hotrow.Client, connect: Callable) -> None:
    owner = connect(client.socket)
    make(client, "b", 1)
    made = [make(owner, name, 2, temporary=True) for name in "xy"]
    assert owner.tables()["x"]["temporary"] and list(client.tables()) == ["b"]
    with pytest.raises(hotrow.Exists):
        owner.rename({"x": "a", "y": "b"})
    assert list(client.tables()) == ["b"]

    renamed = owner.rename({"x": "a", "y": "b"}, replace=True)
    assert [renamed[name].generation for name in "ab"] == [each.generation for each in made]
    assert (renamed["a"].rows, renamed["a"].dim) == (2, 1)
    owner.close()
    assert [client.rows(name, 0).item() for name in "ab"] == [2, 2]


def test_long_requests_use_the_connection_that_has_the_table(
    client: hotrow.Client, daemon: Daemon, connect: Callable
) -> None:
    owner = connect(client.socket)
    np.save(daemon.folder / "first.npy", np.float32([[1]]))
    np.save(daemon.folder / "second.npy", np.float32([[2]]))
    make(client, "t", 9)
    owner.load("t", "first.npy", temporary=True)
    assert owner.rows("t", 0) == 1
    owner.load(table="t", path="second.npy", replace=True)
    owner.snapshot("t", "temporary.safetensors", replace=True)
    (name,) = owner.load_all("all/", "temporary.safetensors", temporary=True)
    assert owner.rows("t", 0) == owner.rows(name, 0) == 2
    assert list(client.tables()) == ["t"] and client.rows("t", 0) == 9

    before = client.stats()["memory"]["host_bytes"]
    owner.close()
    eventually(lambda: client.stats()["memory"]["host_bytes"] < before)
    assert owner.rows("t", 0) == 9


def test_a_new_connection_takes_no_other_table_for_a_lost_one(
    start_daemon: Callable[..., Daemon], connect: Callable, tmp_path: Path
) -> None:
    daemon = start_daemon("--state-dir", str(tmp_path))
    owner = connect(daemon.socket)
    make(owner, "t", 9)
    make(owner, "t", 1, temporary=True)
    make(owner, "kept", 3, temporary=True)
    owner.rename({"kept": "kept"})
    np.save(daemon.folder / "rows.npy", np.float32([[2]]))
    owner.load("t", "rows.npy", replace=True)
    daemon.kill()
    daemon.start()
    assert owner.rows("kept", 0) == 3
    for request in (
        lambda: owner.update("t", [0], [[5]]),
        lambda: owner.lookup([Feature("kept", [0]), Feature("t", [0])]),
        lambda: owner.topk("kept", 1, query_ids=[0], query_table="t"),
        lambda: owner.snapshot("t", "lost.safetensors"),
        lambda: owner.load("t", "rows.npy", replace=True),
        lambda: owner.rename({"t": "u"}),
        lambda: owner.call("delete", table="t", ids=[0]),
        lambda: owner.drop("t"),
    ):
        with pytest.raises(hotrow.NotFound, match='temporary table "t"'):
            request()
    assert owner.rows("t", 0) == 9


def test_another_event_loop_does_not_write_past_a_temporary_table(client: hotrow.Client) -> None:
    make(client, "t", 9)
    shared = hotrow.AsyncClient(client.socket)
    asyncio.run(shared.create("t", 1, 2, temporary=True))
    with pytest.raises(hotrow.NotFound, match="event loop"):
        asyncio.run(shared.update("t", [0], [[5]]))
    assert client.rows("t", 0) == 9


def test_an_update_of_tags_counts_the_missing_rows(
    client: hotrow.Client, connect: Callable
) -> None:
    owner = connect(client.socket)
    make(owner, "t", 1)
    deleted = owner.delete("t", [1])
    version = owner.update("t", [0, 1], tags=[1, 1])
    assert (version, version.missing) == (deleted + 1, 1)
    assert pickle.loads(pickle.dumps(version)).missing == 1
    assert owner.update("t", [1], [[2]]).missing == 0


def test_unknown_keywords_are_refused(client: hotrow.Client) -> None:
    for request in (
        lambda: client.create("t", 1, 1, row_typ="int8"),
        lambda: client.load("t", "absent.npy", row_typ="int8"),
        lambda: client.load_all("t", "absent.npy", row_typ="int8"),
    ):
        with pytest.raises(hotrow.BadRequest, match="row_typ"):
            request()
    with pytest.raises(TypeError, match="'all'"):
        client.load("t", "absent.npy", all=True)
    assert client.tables() == {}
