"""Every method, through the blocking client and through the asyncio client."""

import asyncio
import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from conftest import PROJECT, Daemon, eventually
from numpy.testing import assert_array_equal

import hotrow
from hotrow import Feature


class Awaited:
    """An AsyncClient that the tests can call like a Client."""

    def __init__(self, socket: str) -> None:
        self.loop = asyncio.new_event_loop()
        self.client = hotrow.AsyncClient(socket, timeout=60)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.client, name)
        return lambda *args, **kwargs: self.loop.run_until_complete(method(*args, **kwargs))


@pytest.fixture(params=["blocking", "asyncio"])
def api(request: pytest.FixtureRequest, client: hotrow.Client) -> Iterator[Any]:
    if request.param == "blocking":
        yield client
        return
    awaited = Awaited(client.socket)
    yield awaited
    awaited.close()
    awaited.loop.close()


def test_every_documented_method_and_code_is_there() -> None:
    manual = (PROJECT.parent.parent / "docs/reference/protocol.md").read_text()
    methods = re.findall(r"^### ([a-z]+)$", manual, re.MULTILINE)
    codes = re.findall(r"^\| `(\w+)` \|", manual.split("### Errors")[1].split("\n#")[0], re.M)
    assert len(methods) >= 15 and len(codes) >= 13
    for method in methods:
        assert inspect.iscoroutinefunction(getattr(hotrow.AsyncClient, method))
        assert getattr(hotrow.Client, method).__doc__
    for code in codes:
        kind = getattr(hotrow, code.title().replace("_", ""))
        assert type(hotrow.errors.from_reply(code, "")) is kind
    assert hotrow.errors.from_reply("newer", "").code == "newer"


def test_a_tables_life(api: Any, daemon: Daemon) -> None:
    assert api.hello()["version"] == hotrow.__version__
    made = api.create("t", 2, keys="sparse", row_type="float16")
    ids = [-2, 2**63, 5]
    version = api.update("t", ids, [[1, 2], [3, 4], [5, 6]], if_generation=made.generation)
    assert api.update("t", [5], np.ones((1, 2), np.int8), op="add") > version > made.version
    assert api.rows("t", [*ids, -1]).tolist() == [[1, 2], [3, 4], [6, 7], [0, 0]]
    api.delete("t", [-2])
    assert api.lookup(Feature("t", ids)).missing == [1]
    assert api.tables()["t"]["rows"] == 2
    assert api.stats()["tables"]["t"]["missing"] == 1
    assert api.snapshot("t", "saved", replace=True) == api.tables()["t"]["version"]
    with pytest.raises(hotrow.Exists):
        api.snapshot("t", "saved", if_generation=made.generation)
    api.drop("t")
    assert api.call("tables") == {"tables": {}}
    api.load("saved", "saved")
    assert api.rows("saved", ids).tolist() == [[0, 0], [3, 4], [6, 7]]

    np.save(daemon.folder / "a.npy", np.eye(3))
    np.save(daemon.folder / "b.npy", 2 * np.eye(3))
    first = api.load("t", daemon.folder / "a.npy")
    with pytest.raises(hotrow.Exists):
        api.load("t", "b.npy")
    second = api.load("t", "b.npy", replace=True, if_generation=first.generation)
    assert (second.rows, second.dim, api.rows("t", 1).tolist()) == (3, 3, [0, 2, 0])
    with pytest.raises(hotrow.Conflict):
        api.drop("t", if_generation=first.generation)


def test_words_and_checkpoints(api: Any, daemon: Daemon) -> None:
    (daemon.folder / "words.txt").write_bytes(b"king 1 2\nqueen 3 4\n\xff 5 6\n")
    generation = api.load("w", "words.txt").generation
    assert api.labels("w", names=["queen", "knave"]) == hotrow.Labels([1, -1], [], generation)
    assert api.labels("w", ids=[0, 2, 3]).names == ["king", b"\xff", None]
    assert api.labels("w", ids=[1] * 5000).names == ["queen"] * 5000
    api.snapshot("w", "checkpoint", replace=True)
    ((name, loaded),) = api.load_all("model", "checkpoint").items()
    assert name.startswith("model/") and (loaded.rows, loaded.dim) == (3, 2)
    assert api.rows(name, 1).tolist() == [3, 4]


def test_faults_name_their_cause_and_leave_the_client_usable(api: Any, items: np.ndarray) -> None:
    for error, message, call in [
        (hotrow.NotFound, "nothing", lambda: api.rows("nothing", [1])),
        (hotrow.OutOfBounds, r"ids\[999\] is 5000", lambda: api.rows("items", range(4001, 5001))),
        (hotrow.BadRequest, "must be integers", lambda: api.rows("items", [1.5])),
        (hotrow.BadRequest, "not made with keys", lambda: api.rows("items", ["1"])),
        (hotrow.BadRequest, "must hold numbers", lambda: api.rows("items", [2**64])),
        (hotrow.BadRequest, "must hold numbers", lambda: api.rows("items", [True])),
        (hotrow.BadRequest, "equally long", lambda: api.rows("items", [[1], [2, 3]])),
        (hotrow.BadRequest, "float16'> is no", lambda: api.rows("items", [1], dtype=np.float16)),
        (hotrow.BadRequest, "cannot send", lambda: api.create("t", object())),
        (hotrow.BadRequest, "polcy", lambda: api.create("t", 1, 1, polcy="lru")),
        (hotrow.BadRequest, "ids is required", lambda: api.lookup(Feature("items"))),
        (hotrow.UnknownMethod, "nothing", lambda: api.call("nothing")),
        (hotrow.TooLarge, "k", lambda: api.topk("items", 1 << 40, items[0])),
        (hotrow.Denied, "root", lambda: api.load("t", "../outside.npy")),
        (TypeError, "Feature", lambda: api.lookup("items")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert_array_equal(api.rows("items", [3]), items[[3]])
    assert api.rows("items", [[]]).shape == (1, 0, 64)


def test_a_raw_call_gives_numbers_that_it_takes_back(api: Any, items: np.ndarray) -> None:
    ticket = api.call("prefetch", features=[{"table": "items", "ids": [1]}])["ticket"]
    assert api.call("lookup", ticket=ticket)["outputs"][0]["data"] == items[1].tobytes()
    made = api.call("alloc", bytes=4096, memory="host")
    assert "descriptor" not in made and api.call("free", buffer=made["buffer"]) == {}


@pytest.mark.parametrize("count", [0, 1, 6, 600, 60000])
def test_rows_of_any_shape_and_type(api: Any, items: np.ndarray, count: int) -> None:
    ids = np.arange(count) * 7 % len(items)
    for form in ids, ids.tolist(), ids.astype(">u2"), ids[::-1], ids.reshape(1, -1, 1):
        rows = api.rows("items", form)
        assert_array_equal(rows, items[np.asarray(form, int)], strict=True)
        assert rows.flags.writeable
    assert_array_equal(
        api.rows("items", ids, dtype="float16"), items[ids].astype("f2"), strict=True
    )
    bits = api.rows("items", ids, dtype="bfloat16")
    assert_array_equal(bits.view(np.uint16), items[ids].view(np.uint32) >> 16)
    api.update("items", ids, bits)
    assert_array_equal(api.rows("items", ids), items[ids])


@pytest.mark.parametrize("bags", [2, 3000])
def test_features_jagged_batches_and_tickets(api: Any, items: np.ndarray, bags: int) -> None:
    ids = np.arange(4 * bags) % len(items)
    first, second = items[ids].reshape(2, bags, 2, -1)
    twos = np.full(bags, 2)
    features = [
        Feature("items", ids[: 2 * bags], lengths=twos, pool="max"),
        Feature(
            "items",
            ids[2 * bags :],
            offsets=range(0, 2 * bags + 1, 2),
            pool="sum",
            weights=twos.repeat(2),
        ),
        Feature("items", [9], tile=True),
    ]
    expected = np.hstack([first.max(1), 2 * second.sum(1), items[[9] * bags]])
    for asked in features, api.prefetch(features):
        assert_array_equal(api.lookup(asked, batch=bags, concat=True).outputs[0], expected)

    parts = [Feature("items", pool="sum", part=1), Feature("items", pool="mean", part=0)]
    jagged = hotrow.Jagged(ids, twos.repeat(2))
    ticket = api.prefetch(parts, jagged=jagged)
    assert ticket.unique == len(set(ids))
    for found in api.lookup(parts, jagged=jagged), api.lookup(ticket):
        assert_array_equal(found.outputs, [second.sum(1), first.mean(1)])
    with pytest.raises(hotrow.NotFound):
        api.lookup(ticket)


def test_tickets_end_when_released_or_dropped(api: Any, items: np.ndarray) -> None:
    tickets = [api.prefetch(Feature("items", [1])) for _ in range(3)]
    api.release(api.prefetch(Feature("items", [1]), lock=False))
    api.release(tickets[0])
    assert api.stats()["tickets"] == 2
    del tickets
    eventually(lambda: api.stats()["tickets"] == 0)


@pytest.mark.parametrize("k", [3, 4000])
def test_searches(api: Any, items: np.ndarray, k: int) -> None:
    scores = items[:2] @ items.T
    order = np.argsort(-scores, kind="stable")
    for found in api.topk("items", k, items[:2]), api.topk("items", k, query_ids=[0, 1]):
        assert_array_equal(found.ids, order[:, :k])
        assert_array_equal(found.scores, np.take_along_axis(scores, order[:, :k], 1))
    without = api.topk("items", k, items[:2], exclude=hotrow.IdLists(order[:, 0], [0, 1, 2]))
    assert_array_equal(without.ids, order[:, 1 : k + 1])
    api.update("items", [7, 8], tags=[1, 2**63])
    tagged = api.topk("items", k, items[0], candidates=[6, 7, 8], filter={"any": 2**63})
    assert (tagged.ids[0, 0], tagged.counts.tolist()) == (8, [1])
    assert api.topk("items", k, items[0], candidates=[]).counts == 0
    assert api.topk("items", k, items[5], metric="l2", threshold=np.float32(1)).counts == 1
    assert_array_equal(api.select(scores, k).indices, order[:, :k])
    assert api.select([4, 1, 3], k, offsets=[0, 1, 3], largest=False).values[1, 0] == 1


def test_a_callers_own_buffer(api: Any, items: np.ndarray) -> None:
    buffer = api.alloc(4096)
    ids, out = buffer.tensor("int32", (2,)), buffer.tensor("float32", (2, 64), 256)
    np.asarray(ids)[:] = 4, 9
    output = api.lookup(Feature("items", ids), out=out).outputs[0]
    assert np.shares_memory(output, np.asarray(out))
    with pytest.raises(hotrow.OutOfBounds):
        api.lookup(Feature("items", [1, 2, 3], out=out))
    with pytest.raises(ValueError, match="outside"):
        buffer.tensor("int64", (513,))
    api.free(buffer)
    with pytest.raises(hotrow.NotFound):
        api.topk("items", 1, items[0], out=buffer)
    assert_array_equal(output, items[[4, 9]])


@pytest.mark.parametrize(("row_type", "top"), [("int8", 255), ("int4", 15)])
def test_an_update_of_codes_keeps_them(api: Any, row_type: str, top: int) -> None:
    api.create("t", 3, 4, row_type=row_type)
    given = [[9, 9, 9, 1, 1], [1, 2, 7, 0.5, -1], [top, 0, 3, -2, 0.25]]
    api.update("t", [2, 2, 0], given, op="codes")
    expected = [[-0.5, 0, 2.5], [0.25 - 2 * top, 0.25, -5.75]]
    assert api.rows("t", [2, 0]).tolist() == expected
    for column, bad in (0, top + 1), (1, -1), (2, 0.5), (2, np.nan), (3, 1e38), (4, np.inf):
        values = np.ones((2, 5))
        values[1, column] = bad
        with pytest.raises(hotrow.BadRequest, match=rf"values\[1\]\[{column}\] is"):
            api.update("t", [0, 2], values, op="codes")
    with pytest.raises(hotrow.BadRequest, match=r"must have \[1, 5\]"):
        api.update("t", [0], [[1, 2, 3]], op="codes")
    assert api.rows("t", [2, 0]).tolist() == expected
    api.create("floats", 3, 4)
    with pytest.raises(hotrow.BadRequest, match="needs int8 or int4 rows"):
        api.update("floats", [0], given[:1], op="codes")
