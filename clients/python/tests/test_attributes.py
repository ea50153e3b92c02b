"""Attributes from Python, and in files that the safetensors package writes and reads."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
from conftest import Daemon

import hotrow

SCHEMA = {"n": "int", "price": "float", "brand": "string", "sizes": "int_set", "tags": "string_set"}
VALUES = {
    "n": [2**63 - 1, None, -(2**63)],
    "price": [2.5, float("inf"), None],
    "brand": ["Müller\0\n", "", None],
    "sizes": [[-1, 7], None, []],
    "tags": [None, ["", "a", "ab"], []],
}


@pytest.fixture
def path(daemon: Daemon) -> Path:
    return daemon.folder / "attributes.safetensors"


@pytest.fixture
def shop(client: hotrow.Client) -> None:
    client.create("t", 1, keys="sparse", attributes=SCHEMA)
    client.update("t", [5, 6, 7], [[0], [1], [2]], attributes=VALUES)


def written(client: hotrow.Client, name: str, values: object) -> list:
    client.update("t", [5, 6, 7], attributes={name: values})
    return client.get("t", [5, 6, 7]).attributes[name]


def test_values_come_back_in_both_clients(client: hotrow.Client, daemon: Daemon, shop):
    assert client.tables()["t"]["attributes"] == SCHEMA
    assert client.get("t", [5, 6, 7]).attributes == VALUES

    async def write() -> int:
        async with hotrow.AsyncClient(daemon.socket) as other:
            return (await other.update("t", [6, 9], attributes={"n": [1, 2]})).missing

    assert asyncio.run(write()) == 1
    assert client.get("t", [6, 9]).attributes["n"] == [1, None]


def test_arrays_of_every_kind(client: hotrow.Client, shop):
    assert written(client, "n", np.array([1, 2, 255], np.uint8)) == [1, 2, 255]
    assert written(client, "n", np.ma.array([1, 2, 3], mask=[0, 1, 0])) == [1, None, 3]
    assert written(client, "n", range(3)) == [0, 1, 2]
    assert written(client, "price", np.array([0.5, np.nan, 2], np.float16)) == [0.5, None, 2]
    assert written(client, "price", np.arange(3)) == [0, 1, 2]
    assert written(client, "brand", np.array(["a", "bc", ""])) == ["a", "bc", ""]
    assert written(client, "sizes", np.arange(6).reshape(3, 2)) == [[0, 1], [2, 3], [4, 5]]
    assert written(client, "sizes", [{3, 1}, np.array([2]), ()]) == [[1, 3], [2], []]
    with pytest.raises(hotrow.BadRequest, match=r"attributes\.n\[1\] is .* cannot hold"):
        written(client, "n", np.array([1, 2**63, 3], np.uint64))
    with pytest.raises(hotrow.BadRequest, match=r"attributes\.brand\[2\] .* not UTF-8"):
        written(client, "brand", ["a", "b", b"\xff"])
    with pytest.raises(hotrow.BadRequest, match=r"attributes\.brand must be a tensor, or an array"):
        written(client, "brand", "abc")


def test_columns_of_arrow_and_torch(client: hotrow.Client, shop):
    arrow, torch = pytest.importorskip("pyarrow"), pytest.importorskip("torch")
    assert written(client, "n", arrow.array([2**60 + 1, None, 3])) == [2**60 + 1, None, 3]
    assert written(client, "tags", arrow.array([["b", "a"], None, []])) == [["a", "b"], None, []]
    assert written(client, "price", torch.tensor([1, 2, 3], dtype=torch.bfloat16)) == [1, 2, 3]


def test_a_large_tensor_goes_through_a_buffer(client: hotrow.Client):
    ids = np.arange(5000)
    client.create("t", 1, len(ids), attributes={"n": "int"})
    client.update("t", ids, attributes={"n": ids * 3})
    assert client.get("t", ids).attributes["n"] == (ids * 3).tolist()


def test_a_snapshot_is_as_the_manual_says(client: hotrow.Client, path: Path, shop):
    safetensors = pytest.importorskip("safetensors")
    client.snapshot("t", path, replace=True)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["attributes"] == ",".join(map(":".join, SCHEMA.items()))
        stored = {name: file.get_tensor(name).tolist() for name in file.keys()}  # noqa: SIM118
    assert stored["n:values"] == [2**63 - 1, 0, -(2**63)]
    assert stored["n:present"] == [1, 0, 1]
    assert bytes(stored["brand:values"]).decode() == "Müller\0\n"
    assert stored["brand:strings"] == [0, 9, 9, 9]
    assert (stored["sizes:members"], stored["sizes:values"]) == ([0, 2, 2, 2], [-1, 7])
    assert (stored["tags:members"], stored["tags:strings"]) == ([0, 0, 3, 3], [0, 0, 1, 3])

    client.load("fewer", path, attributes={"new": "string", "sizes": "int_set"})
    assert client.get("fewer", [5]).attributes == {"new": [None], "sizes": [[-1, 7]]}
    with pytest.raises(hotrow.BadFile, match='attribute "tags" .* belongs to another type'):
        client.load("other", path, attributes={"tags": "string"})


def save(path: Path, **tensors: np.ndarray) -> None:
    named = {name.replace("_", ":"): tensor for name, tensor in tensors.items()}
    rows = {"rows": np.zeros((3, 2), np.float32)}
    pytest.importorskip("safetensors.numpy").save_file(rows | named, path)


def test_plain_tensors_load_and_a_swap_keeps_the_attributes(client: hotrow.Client, path: Path):
    n, price = np.array([1, -2, 3], np.int16), np.array([0.5, np.nan, 7])
    save(path, n=n, price=price, n_present=np.array([True, True, False]))
    client.load("t", path, attributes={"n": "int", "price": "float"})
    assert client.get("t", [0, 1, 2]).attributes == {"n": [1, -2, None], "price": [0.5, None, 7]}
    save(path, n=n + 1, price=np.array([True, False, True]))
    client.load("t", path, replace=True)
    assert client.get("t", [0, 1, 2]).attributes == {"n": [2, -1, 4], "price": [1, 0, 1]}
    save(path, n=n)
    with pytest.raises(hotrow.BadFile, match='no tensor "price"'):
        client.load("t", path, replace=True)
    np.save(path.with_suffix(".npy"), np.zeros((3, 2), np.float32))
    with pytest.raises(hotrow.BadFile, match='it has the int attribute "n", but the file has not'):
        client.load("t", path.with_suffix(".npy"), replace=True)
    with pytest.raises(hotrow.BadRequest, match="format npy has no attributes"):
        client.load("t", path.with_suffix(".npy"), replace=True, attributes={"n": "int"})
    client.load("t", path, replace=True, attributes={})
    assert "attributes" not in client.tables()["t"]


TEXT = np.frombuffer(b"ab\xff", np.uint8)


@pytest.mark.parametrize(
    ("kind", "tensors", "words"),
    [
        ("int", {"a": np.arange(2)}, "has 2 entries, but needs 3"),
        ("int", {"a": np.ones(3)}, 'cannot have dtype "F64"'),
        ("int", {"a": np.array([0, 0, 2**63], np.uint64)}, "entry 2 of its values"),
        ("float", {"a": np.array([0, 1e300, 0])}, "row 1.* cannot hold"),
        ("string", {"a": TEXT}, 'no tensor "a:strings"'),
        ("string", {"a": TEXT, "a_strings": np.array([0, 1, 2, 3])}, "row 2 .* not UTF-8"),
        ("string", {"a": TEXT, "a_strings": np.array([0, 2, 1, 2])}, "fall at entry 2"),
        ("string", {"a": TEXT, "a_strings": np.array([0, 1, 2, -1])}, "lead past the 3 entries"),
        ("int_set", {"a": np.arange(2), "a_members": np.array([0, 1, 2, 3])}, "lead past"),
    ],
)
def test_a_wrong_tensor_is_refused(client: hotrow.Client, path: Path, kind, tensors, words):
    save(path, **tensors)
    with pytest.raises(hotrow.BadFile, match=f'attribute "a".*{words}'):
        client.load("t", path, attributes={"a": kind})
    assert not client.tables()
