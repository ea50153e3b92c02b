"""`client.attach`, and modules that attach, against what requests give."""

import asyncio
import gc
import os
import pickle
import shutil
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, Daemon, eventually, python_blocks, run_python

import hotrow
from hotrow import Feature, Jagged


def lookups(client: hotrow.Client) -> int:
    return client.stats()["methods"].get("lookup", {"count": 0})["count"]


def swap(client: hotrow.Client, table: str, dim: int, **options: object) -> None:
    client.create("next", dim, **options or {"rows": 9})
    client.rename({"next": table}, replace=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("row_type", ["float32", "bfloat16", "float8", "int4"])
def test_every_form_gives_the_bits_of_a_request(
    client: hotrow.Client, row_type: str, dtype: str
) -> None:
    random = np.random.default_rng(0)
    client.create("a", 3, 10, row_type=row_type)
    client.create("b", 100, keys="sparse", row_type=row_type)
    client.update("a", range(10), random.normal(size=(10, 3)))
    client.update("b", [-2, 2**63 - 1, 1], random.normal(size=(3, 100)))
    bags = [Feature("a", [1, -1, 3], offsets=[0, 0, 3], pool="mean")]
    bags += [Feature("b", [-2, 2**63 - 1, 5], lengths=[2, 1], weights=[0.5, 3, 1], pool="sum")]
    jagged = Jagged(np.arange(12, dtype=np.int32)[::2] % 10, [1, 0, 2, 1, 1, 1], parts=3)
    calls = [
        (Feature("a", []), {}),
        (Feature("a", [10, 1]), {"bounds": "ignore"}),
        (bags, {}),
        (bags, {"concat": True}),
        ([Feature("a", [7], tile=True), *bags], {"batch": 2, "concat": True}),
        ([Feature("a", pool="max", part=2), Feature("b", pool="sum")], {"jagged": jagged}),
    ]
    with client.attach("a", "b") as tables:
        for features, options in calls:
            theirs = client.lookup(features, dtype=dtype, **options)
            before = lookups(client)
            ours = tables.lookup(features, dtype=dtype, **options)
            assert lookups(client) == before
            for found in ours, theirs:
                found.outputs = [(a.dtype, a.shape, a.tobytes()) for a in found.outputs]
            assert ours == theirs
        for ids in 3, [3], [], [[1, 2], [3, 4]], np.arange(6).reshape(2, 3).T, np.array(4):
            rows, expected = (each.rows("a", ids, dtype=dtype) for each in (tables, client))
            assert (rows.shape, rows.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize(
    ("feature", "options"),
    [
        (Feature("items", [5000]), {}),
        (Feature("items", [1, 2], offsets=[0, 1], pool="sum"), {}),
        (Feature("items", [1, 2], lengths=[3, -1], pool="sum"), {}),
        (Feature("items", [1], offsets=[], pool="sum"), {}),
        (Feature("items", [1], lengths=[1], weights=[1, 2], pool="sum"), {}),
        (Feature("items", [1], lengths=[1], pool="median"), {}),
        (Feature("items", [[1]]), {}),
        (Feature("items", [0.5]), {}),
        (Feature("items", [1], if_generation=99999), {}),
        (Feature("items", [1]), {"dtype": "int32"}),
        (Feature("items", [1]), {"batch": 2}),
        (Feature("items", [1]), {"batch": -1}),
        (Feature("items", [1], tile=True), {"batch": 2**40}),
        (Feature("items", pool="sum"), {"jagged": Jagged([1, 2], [3])}),
        (Feature("items", pool="sum", part=1), {"jagged": Jagged([1], [1])}),
        ([], {}),
    ],
)
def test_a_fault_is_that_of_a_request(
    client: hotrow.Client, items: np.ndarray, feature: Feature, options: dict
) -> None:
    with pytest.raises(hotrow.Error) as theirs:
        client.lookup(feature, **options)
    tables = client.attach("items")
    with pytest.raises(theirs.type):
        tables.lookup(feature, **options)
    assert (tables.rows("items", [7]) == items[7]).all()


def test_tables_are_followed_by_name(client: hotrow.Client, items: np.ndarray) -> None:
    client.create("t", 2, 9)
    tables = client.attach("t", "items")
    client.update("t", [1], [[5, 6]])
    assert tables.rows("t", [1]).tolist() == [[5, 6]]
    swap(client, "t", 3)
    assert tables.rows("t", [1]).tolist() == [[0, 0, 0]]
    client.drop("t")
    with pytest.raises(hotrow.NotFound):
        tables.rows("t", [1])
    swap(client, "items", 1)
    assert tables.lookup(Feature("items", [1])).outputs[0].tolist() == [[0]]


def test_what_cannot_be_attached(client: hotrow.Client, items: np.ndarray) -> None:
    with pytest.raises(hotrow.NotFound, match="absent"):
        client.attach("items", "absent")
    with pytest.raises(hotrow.BadRequest):
        client.attach("items\0")
    with client.attach("items") as tables, pytest.raises(hotrow.Error, match="other"):
        tables.rows("other", [1])
    with pytest.raises(hotrow.Disconnected, match="closed"):
        tables.rows("items", [1])
    client.create("items", 2, 9, temporary=True)
    with pytest.raises(hotrow.NotAttachable, match="temporary"):
        client.attach("items")
    client.drop("items")


def test_a_pickled_copy_attaches_by_itself(client: hotrow.Client, items: np.ndarray) -> None:
    with client.attach("items") as tables:
        copied = pickle.loads(pickle.dumps(tables))
    assert np.array_equal(copied.rows("items", [3]), items[[3]])
    with pytest.raises(hotrow.Disconnected, match="closed"):
        pickle.dumps(tables)
    with pytest.raises(hotrow.BadRequest, match="no name of a table"):
        client.attach(["items"])


def test_threads_see_each_write_whole(client: hotrow.Client) -> None:
    client.create("t", 8, 64)
    tables = asyncio.run(hotrow.AsyncClient(client.socket).attach("t"))
    ids, acknowledged = np.arange(64), [0]

    def read(_: int) -> None:
        while (least := acknowledged[0]) < 100:
            rows = tables.rows("t", ids)
            assert least <= rows.min() == rows.max()

    with ThreadPoolExecutor(2) as threads:
        readers = threads.map(read, range(2))
        for number in range(1, 101):
            client.update("t", ids, np.full((64, 8), number))
            acknowledged[0] = number
        list(readers)


def test_a_restart_and_a_fork(start_daemon: Callable[..., Daemon]) -> None:
    daemon = start_daemon("--state-dir", "state")
    client = hotrow.Client(daemon.socket, connect_timeout=0.1)
    client.create("t", 1, 9)
    impatient, patient = client.attach("t"), hotrow.Client(daemon.socket, connect_timeout=30)
    tables = patient.attach("t")
    client.update("t", [1], [[5]])
    daemon.kill()
    with pytest.raises(hotrow.Disconnected):
        eventually(lambda: impatient.rows("t", [1]) is None)
    starting = threading.Thread(target=daemon.start)
    starting.start()
    assert tables.rows("t", [1]) == 5
    starting.join()
    if (child := os.fork()) == 0:
        try:
            client.update("t", [1], [[6]])
            os._exit(int(tables.rows("t", [1]).item()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
    assert tables.rows("t", [1]) == impatient.rows("t", [1]) == 6


FIND_LIBRARY = """
import hotrow
hotrow.Client().attach("items")
print(next(line.split()[-1] for line in open("/proc/self/maps") if "libhotrow" in line))
"""


@pytest.mark.parametrize("variable", ["PYTHONPATH", "LD_LIBRARY_PATH"])
def test_where_the_library_is_found(
    client: hotrow.Client,
    items: np.ndarray,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    variable: str,
) -> None:
    folder = tmp_path / "hotrow_server/lib"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    library = shutil.copy(BUILD / "lib/libhotrow.so.0", folder)
    for needed in BUILD.glob("lib/lib[!h]*.so*"):  # A bundle brings those that libhotrow needs.
        (folder / needed.name).symlink_to(needed)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv(variable, str(tmp_path if variable == "PYTHONPATH" else folder))
    assert run_python("-c", FIND_LIBRARY, socket=client.socket).stdout.strip() == library


@pytest.fixture
def ht() -> object:
    pytest.importorskip("torch", reason="PyTorch is not installed")
    return pytest.importorskip("hotrow.torch")


def ids(*values: int) -> object:
    return sys.modules["torch"].tensor(values)


def test_a_models_modules_share_one_view(start_daemon: Callable[..., Daemon], ht: object) -> None:
    client = hotrow.Client(start_daemon().socket)
    for name in "abc":
        client.create(name, 2, 9)
    threads = len(os.listdir("/proc/self/task"))
    modules = [ht.Embedding(9, 2, client=client, table=name) for name in "abc"]
    assert all(module(ids(1)).tolist() == [[0, 0]] and module.attached for module in modules)
    assert lookups(client) == 0 and len(os.listdir("/proc/self/task")) <= threads + 1
    gc.disable()
    try:
        with pytest.raises(hotrow.OutOfBounds):
            modules[0](ids(9))
        modules.clear()
        eventually(lambda: len(os.listdir("/proc/self/task")) <= threads)
    finally:
        gc.enable()


def test_a_module_attaches_once_its_table_is_there(client: hotrow.Client, ht: object) -> None:
    client.create("t", 2, 9)
    late, early = (ht.Embedding(9, 2, client=client, table=name) for name in ("late", "t"))
    assert early.attached and not late.attached
    with pytest.raises(hotrow.NotFound):
        late(ids(1))
    client.create("late", 2, 9)
    assert late.attached
    late.table = "t"
    client.update("t", [1], [[5, 6]])
    assert late(ids(1)).tolist() == [[5, 6]]
    assert not ht.Embedding(9, 2, client=client, table="t", attach=False).attached


@pytest.mark.parametrize("why", ["libhotrow", "temporary", "string"])
def test_a_module_that_cannot_attach_says_why_once(
    client: hotrow.Client, ht: object, request: pytest.FixtureRequest, why: str
) -> None:
    if why == "libhotrow":
        request.getfixturevalue("no_library")
    client.create("t", 2, 9, temporary=why == "temporary")
    modules = [ht.Embedding(9, 2, client=client, table="t") for _ in range(2)]
    insisting = ht.Embedding(9, 2, client=client, table="t", attach=True)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        if why == "string":
            assert modules[0].attached
            swap(client, "t", 2, keys="string")
        for module in modules * 2:
            if why == "string":  # The request is refused too, for its integers.
                with pytest.raises(hotrow.BadRequest):
                    module(ids(1))
            else:
                assert module(ids(1)).tolist() == [[0, 0]]
            assert not module.attached
    assert [(why in str(each.message), each.filename) for each in said] == [(True, __file__)]
    with pytest.raises(hotrow.NotAttachable, match=why):
        insisting(ids(1))
    client.drop("t")


def test_a_module_never_attaches_a_table_that_its_client_hides(
    client: hotrow.Client, ht: object
) -> None:
    client.create("t", 1, 9)
    module = ht.Embedding(9, 1, client=client, table="t")
    assert module.attached
    client.create("t", 1, 9, temporary=True)
    client.update("t", [1], [[5]])
    with pytest.warns(UserWarning, match="temporary"):
        assert module(ids(1)).item() == 5
    client.drop("t")
    assert module(ids(1)).item() == 0 and module.attached


def test_the_guides_code_runs(
    client: hotrow.Client, items: np.ndarray, ht: object, monkeypatch: pytest.MonkeyPatch
) -> None:
    nn = sys.modules["torch"].nn
    names = {"model": nn.ModuleDict({"users": nn.Embedding(9, 2)})}
    monkeypatch.setenv("HOTROW_SOCKET", client.socket)
    for block in python_blocks("guides/attach.md"):
        exec(block, names)
    assert names["model"].users.attached
