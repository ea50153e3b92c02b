"""Snapshots, read with the safetensors package and only what docs/reference/storage.md says."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import Daemon

import hotrow

safetensors = pytest.importorskip("safetensors", reason="safetensors is not installed")

DIM = 7
DTYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "U8", "int4": "U8"}


@pytest.fixture
def path(daemon: Daemon) -> Path:
    return daemon.folder / "snapshot.safetensors"


def decode(data: bytes, count: int, row_type: str) -> np.ndarray:
    rows = np.frombuffer(data, np.uint8).reshape(count, -1)
    if row_type == "bfloat16":
        return (rows.view("<u2").astype("<u4") << 16).view("<f4")
    if DTYPES[row_type] != "U8":
        return rows.view(row_type).astype(np.float32)
    codes, factors = rows[:, :-8], rows[:, -8:].copy().view("<f4")
    if row_type == "int4":
        codes = np.stack([codes & 15, codes >> 4], axis=2).reshape(count, -1)
    assert not codes[:, DIM:].any()
    return codes[:, :DIM] * factors[:, :1] + factors[:, 1:]


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("row_type", DTYPES)
def test_rows_ids_and_tags(client: hotrow.Client, path: Path, row_type: str, sparse: bool) -> None:
    ids = np.array([-2, 0, 2**63 - 1, -(2**63), 5] if sparse else range(5))
    tags = np.array([1, 2, -(2**63), 0, -1])
    client.create("t", DIM, row_type=row_type, **({"keys": "sparse"} if sparse else {"rows": 5}))
    client.update("t", ids, np.random.default_rng(1).normal(size=(5, DIM)), tags=tags)
    version = client.delete("t", ids[1:2])
    assert client.snapshot("t", path, replace=True) == version

    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
        assert set(file.keys()) == {"rows", "tags", "ids" if sparse else "deleted"}
        stored = file.get_tensor("ids") if sparse else ids
        masks = dict(zip(stored.tolist(), file.get_tensor("tags").tolist(), strict=True))
        assert sparse or file.get_tensor("deleted").tolist() == [1]
    del metadata["hotrow_checksum"]
    assert metadata == {
        "hotrow_format": "1",
        "row_type": row_type,
        "dim": str(DIM),
        "table": "t",
        "version": str(version),
    }
    kept = {int(ids[i]): int(tags[i]) for i in (0, 2, 3, 4)}
    assert masks == (kept if sparse else kept | {1: 0})

    rows = dict(safetensors.deserialize(path.read_bytes()))["rows"]  # NumPy has no bfloat16.
    assert (rows["dtype"], rows["shape"][0]) == (DTYPES[row_type], len(stored))
    values = decode(rows["data"], len(stored), row_type)
    rounding = 1e-6 if rows["dtype"] == "U8" else 0
    np.testing.assert_allclose(values, client.rows("t", stored), rtol=0, atol=rounding)
    assert values.any()


def test_words_and_an_empty_table(client: hotrow.Client, path: Path) -> None:
    from safetensors.numpy import load_file

    path.with_name("words.txt").write_text("cat 1 2\nchäl 3 4\n", encoding="utf-8")
    client.load("words", path.with_name("words.txt"))
    client.snapshot("words", path, replace=True)
    assert load_file(path)["labels"].tobytes().decode() == "cat\0chäl\0"
    assert load_file(path)["rows"].tolist() == [[1, 2], [3, 4]]

    client.create("n" * 255, DIM, keys="sparse")
    client.snapshot("n" * 255, path, replace=True)
    assert {k: v.shape for k, v in load_file(path).items()} == {"ids": (0,), "rows": (0, DIM)}


def test_an_edited_copy_loads(client: hotrow.Client, path: Path) -> None:
    from safetensors.numpy import load_file, save_file

    client.create("t", 1, keys="sparse")
    client.update("t", [-7], [[2]])
    client.snapshot("t", path, replace=True)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    edited = load_file(path) | {"rows": np.array([[3]], np.float32)}
    save_file(edited, path, metadata)
    with pytest.raises(hotrow.BadFile, match="edited"):
        client.load("copy", path)
    del metadata["hotrow_checksum"]
    save_file(edited, path, metadata)
    client.load("copy", path)
    assert client.rows("copy", [-7]).tolist() == [[3]]


def test_the_checksum_of_several_blocks(client: hotrow.Client, path: Path, items: object) -> None:
    hash_of = pytest.importorskip("xxhash", reason="xxhash is not installed").xxh3_64_intdigest
    client.update("items", [3], tags=[1])
    client.snapshot("items", path, replace=True)
    data = path.read_bytes()
    assert len(data) > 1 << 20
    tensors = json.loads(data[8:1024])
    digits = tensors.pop("__metadata__")["hotrow_checksum"]
    total = hash_of(data[:1024].replace(digits.encode(), b"0" * 16))
    for tensor in tensors.values():
        start, end = (1024 + offset for offset in tensor["data_offsets"])
        for at in range(start, end, 1 << 20):
            total += hash_of(data[at : min(at + (1 << 20), end)], seed=at)
    assert total % 2**64 == int(digits, 16)
