"""Attributes from Python, and in files that the safetensors package writes and reads."""

import asyncio
import gzip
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


SAVED = {
    "pandas": """\
,id,x,y,n,price,brand,sizes,tags
0,5,0.5,1.5,7.0,2.5,"a,""b",[1 2],"['NA', ""it's""]"
1,6,2.5,3.5,,,NA,set(),
""",
    "a German sheet": """\
\ufeffArtikel;;;;;;;\r
Brand;ID;Price;x;y;N;Sizes;Tags\r
"a,""b";5;2,5;0,5;1,5;7;2|1;it's | NA\r
NA;6;#N/A;2,5;3,5;;[];\r
""",
    "PostgreSQL": """\
id\tvector\tn\tprice\tbrand\tsizes\ttags
5\t[0.5,1.5]\t7\t2.5\ta,"b\t{1,2}\t{NA,"it's"}
6\t[2.5,3.5]\t\\N\tNaN\tNA\t{}\t
""",
    "JSON in cells": """\
sizes,tags,id,n,price,brand,x,y
1|2|1,"[""it\\u0027s"", ""NA""]",5,7,2.5,"a,""b",0.5,1.5
[],,6,null,,NA,2.5,3.5
""",
}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_csv_as_people_save_it(client: hotrow.Client, path: Path, text: str, compressed: bool):
    path.with_suffix(".csv").write_bytes((gzip.compress if compressed else bytes)(text.encode()))
    client.load("t", path.with_suffix(".csv"), attributes=SCHEMA)
    client.load("t", path.with_suffix(".csv"), replace=True)
    assert client.rows("t", [5, 6]).tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert client.get("t", [5, 6]).attributes == {
        "n": [7, None],
        "price": [2.5, None],
        "brand": ['a,"b', "NA"],
        "sizes": [[1, 2], []],
        "tags": [["NA", "it's"], None],
    }


def test_a_long_csv_with_string_keys(client: hotrow.Client, path: Path):
    keys = [f"sku{i}" for i in range(30000)]
    rows = "".join(f"# {i % 9},{key},0.5,{i % 2 == 1},# {i}\n" for i, key in enumerate(keys))
    path.with_suffix(".csv").write_text("rank,key,x,sold,name\n" + rows)
    schema = {"name": "string", "sold": "int", "rank": "string"}
    client.load("t", path.with_suffix(".csv"), keys="string", attributes=schema)
    client.snapshot("t", path, replace=True)
    client.load("copy", path)
    assert client.get("copy", keys).attributes == {
        "name": [f"# {i}" for i in range(30000)],
        "sold": [0, 1] * 15000,
        "rank": [f"# {i % 9}" for i in range(30000)],
    }


def test_a_cell_that_starts_like_a_comment_is_text(client: hotrow.Client, path: Path):
    path.with_suffix(".csv").write_text("a,id,x,b\n# 1,5,0.5,b\n2,6,0.5,# 3\n")
    client.load("t", path.with_suffix(".csv"), attributes={"a": "string", "b": "string"})
    assert client.get("t", [5, 6]).attributes == {"a": ["# 1", "2"], "b": ["b", "# 3"]}


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("int", "x,a\n0.5,1\n0.5,1.5\n", 'line 3: attribute "a": "1.5" has a point'),
        ("int", f"x,a\n0.5,{2**63}\n", "is 2\\^63 or more"),
        ("float", 'x,a\n0.5,"1,234.5"\n', 'line 2: attribute "a": "1,234.5" is not a number'),
        ("int_set", "x,a\n0.5,1|b\n", '"b" is not a number'),
        ("string_set", "x,a\n0.5,['a]\n", "has a quote that is not closed"),
        ("string", "x,a\n0.5,b\n0.5\n", "line 3: it has 1 field"),
        ("string", "x,a\n0.5,b,c\n", "no row has the header's 2 fields"),
        ("string", "x,b\n0.5,b\n", 'attribute "a" needs a column of that name'),
        ("string", "x,a,A\n0.5,b,c\n", "the header has 2 of that name"),
    ],
)
def test_a_wrong_csv_is_refused(client: hotrow.Client, path: Path, kind, text, words):
    path.with_suffix(".csv").write_text(text)
    with pytest.raises(hotrow.BadFile, match=words):
        client.load("t", path.with_suffix(".csv"), attributes={"a": kind})
