"""Delta files, as a trainer's libraries write them."""

import asyncio
import gzip

import numpy as np
import pytest

import hotrow

safetensors = pytest.importorskip("safetensors.numpy")

ROWS = np.array([[1, 2], [3, 4]], np.float32)


def write(daemon, name, tensors):
    path = daemon.folder / name
    if name.endswith(".npz"):
        np.savez_compressed(path, **tensors)
    else:
        content = safetensors.save(tensors)
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return path


@pytest.mark.parametrize("name", ["delta.safetensors", "delta.safetensors.gz", "delta.npz"])
def test_a_delta_writes_and_deletes_as_one_version(client, daemon, name):
    client.create("users", 2, keys="sparse", row_type="float16")
    before = client.update("users", [5, 6, 7], np.ones((3, 2), np.float32))
    ids, deleted = np.array([9, 5]), np.array([6, 100], np.int32)
    path = write(daemon, name, {"ids": ids, "rows": ROWS, "tags": ids, "deleted": deleted})
    made = client.load("users", path, merge=True, source="trainer", position=1)
    assert (made.version, made.rows, made.applied) == (before + 1, 3, True)
    assert client.rows("users", [9, 5, 6, 7]).tolist() == [[1, 2], [3, 4], [0, 0], [1, 1]]
    assert client.get("users", [9, 7]).tags.tolist() == [9, 0]
    assert not client.load("users", path, merge=True, source="trainer", position=1).applied
    assert client.load("users", write(daemon, name, {"deleted": ids}), merge=True).rows == 1


def test_numpy_strings_are_keys(client, daemon):
    client.create("words", 2, keys="string")
    client.update("words", ["old", "kept"], ROWS)
    tensors = {"ids": np.array(["é", "b"]), "rows": ROWS, "deleted": np.array(["old", "never"])}
    client.load("words", write(daemon, "words.npz", tensors), merge=True)
    assert client.rows("words", ["é", "old", "kept"]).tolist() == [[1, 2], [0, 0], [3, 4]]


def test_text_with_attributes_is_a_delta(client, daemon):
    client.create("goods", 2, keys="sparse", attributes={"brand": "string"})
    (daemon.folder / "goods.csv").write_text("id,brand,x,y\n8,acme,0.5,1.5\n")
    client.load("goods", "goods.csv", merge=True, id_column="id")
    assert client.rows("goods", [8]).tolist() == [[0.5, 1.5]]
    assert list(client.get("goods", [8]).attributes["brand"]) == ["acme"]


def test_a_temporary_table_takes_one(client, daemon):
    client.create("trial", 2, 4, temporary=True)
    path = write(daemon, "trial.safetensors", {"ids": np.array([3, 0]), "rows": ROWS})
    client.load("trial", path, merge=True)
    assert client.rows("trial", [0]).tolist() == [[3, 4]]


def test_the_async_client_merges_a_model(client, daemon):
    client.create("m/a", 2, 4)
    client.create("m/b", 2, keys="sparse")
    ids = np.array([3, 0])
    path = write(daemon, "m.safetensors", {"a.ids": ids, "a.rows": ROWS, "b.ids": ids, "b": ROWS})

    async def merge():
        async with hotrow.AsyncClient(daemon.socket) as other:
            return await other.load_all("m", path, merge=True)

    assert {name: made.rows for name, made in asyncio.run(merge()).items()} == {"m/a": 4, "m/b": 2}
    assert client.rows("m/b", [0]).tolist() == [[3, 4]]


@pytest.mark.parametrize("ids", [[5, 6, 7], ["a", "b", "c"]])
def test_a_snapshot_is_a_delta_without_its_times_and_positions(client, ids):
    keys = "string" if ids[0] == "a" else "sparse"
    for name in "from", "to":
        client.create(name, 2, keys=keys, max_rows=2, attributes={"brand": "string"})
    brands = {"brand": ["x", None]}
    client.update("from", ids[:2], ROWS, tags=[1, 2], attributes=brands, source="s", position=4)
    client.update("to", ids[2:], ROWS[:1])
    client.snapshot("from", "as-delta.safetensors", replace=True)
    client.load("to", "as-delta.safetensors", merge=True)
    assert client.rows("to", ids).tolist() == [[1, 2], [3, 4], [0, 0]]
    records = client.get("to", ids[:2])
    assert records.tags.tolist() == [1, 2] and list(records.attributes["brand"]) == ["x", None]
    assert client.tables()["to"]["positions"] == {}


@pytest.mark.parametrize("name", ["model.safetensors", "model.npz"])
@pytest.mark.parametrize("tables", ["a", "ab"])
def test_a_merge_that_lacks_all_is_told_so(client, daemon, name, tables):
    client.create("m/a", 2, 10)
    parts = {"ids": np.array([1, 2]), "rows": ROWS}
    path = write(daemon, name, {f"{t}.{part}": of for t in tables for part, of in parts.items()})
    with pytest.raises(hotrow.errors.BadFile, match="several tables; give all"):
        client.load("m/a", path, merge=True)
    with pytest.raises(hotrow.errors.NotFound, match="under that name, give all"):
        client.load("m", path, merge=True)
    client.load("m/a", path, merge=True, tensor="a.rows", ids_tensor="a.ids")
    assert client.rows("m/a", [1, 2]).tolist() == ROWS.tolist()
