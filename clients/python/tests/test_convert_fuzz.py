"""Damaged files of each format that `convert` reads: each is converted, or refused in words."""

import contextlib
import gzip
import io
import json
import os
import random
from collections.abc import Callable
from pathlib import Path

import pytest

from hotrow._convert import Options, convert

pa = pytest.importorskip("pyarrow", reason="pyarrow is not installed")

import pyarrow.parquet as pq  # noqa: E402

ROUNDS = int(os.environ.get("HOTROW_TEST_ROUNDS", "40"))
RECORDS = [
    {
        "id": 10 * row,
        "vector": [row / 2, -1.5],
        "brand": f"b{row}",
        "sizes": [row, 7],
        "price": row + 0.5,
    }
    for row in range(1, 6)
]
SPARK = [
    {"id": "a", "features": {"type": 0, "size": 3, "indices": [0, 2], "values": [0.5, 1.5]}},
    {"id": "b", "features": {"type": 1, "values": [0.5, 1.5, 2.5]}},
]
TOKENS = [
    *(bytes([each]) for each in b'\0\n\r\t ",;|[]{}()-.0\xff'),
    *b"null true nan 1e999 1e+99999999999999999999 -1 [] {} [[1]] \\ud800 ...".split(),
    b"9" * 25,
    b"9" * 5000,
    b"[" * 2000,
]


def columnar(records: list[dict], write: Callable) -> bytes:
    index = {"kind": "range", "name": None, "start": 1, "stop": len(records) + 1, "step": 1}
    table = pa.Table.from_pylist(
        records, metadata={"pandas": json.dumps({"index_columns": [index]})}
    )
    write(table, file := io.BytesIO())
    return file.getvalue()


def write_parquet(table: object, file: object) -> None:
    pq.write_table(table, file, compression="none", store_schema=False)


def write_stream(table: object, file: object) -> None:
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write(table)


def json_lines(records: list) -> bytes:
    return "".join(json.dumps(each) + "\n" for each in records).encode()


def delimited() -> bytes:
    lines = [",".join(f'"{cell}"' for cell in each.values()) for each in RECORDS]
    return "\n".join([",".join(RECORDS[0]), *lines]).encode()


SEEDS = {
    "table.parquet": lambda: columnar(RECORDS, write_parquet),
    "spark.parquet": lambda: columnar(SPARK, write_parquet),
    "table.arrow": lambda: columnar(RECORDS, write_stream),
    "spark.arrow": lambda: columnar(SPARK, write_stream),
    "table.jsonl": lambda: json_lines(RECORDS),
    "spark.jsonl": lambda: json_lines(SPARK),
    "bare.jsonl": lambda: json_lines([each["vector"] for each in RECORDS]),
    "table.jsonl.gz": lambda: gzip.compress(json_lines(RECORDS), mtime=0),
    "table.csv": delimited,
    "plain.csv": lambda: b",x,y\n7,0.5,1.5\n8,2.5,1e-3\n9,-4,.5\n",
}


def damage(data: bytes, chance: random.Random) -> bytes:
    """Half of the changes keep the length, which the offsets of a binary file need."""
    changed = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(changed))
        if chance.random() < 0.5:
            changed[at] = chance.choice([0, 255, changed[at] ^ 1 << chance.randrange(8)])
        else:
            changed[at : at + chance.randrange(4)] = chance.choice(TOKENS)
    return bytes(changed)


def fuzz(source: Path, damaged: Path, options: Options) -> None:
    """After a failure, the file that caused it lies at `damaged`."""
    sound, target = damaged.read_bytes(), source.with_name("out.safetensors")
    assert convert(source, target, options)[0]
    for seed in range(ROUNDS):
        target.unlink(missing_ok=True)
        damaged.write_bytes(damage(sound, random.Random(seed)))
        shapes = {}
        with contextlib.suppress(ValueError):
            shapes, _ = convert(source, target, options)
        assert set(source.parent.iterdir()) == ({source, target} if shapes else {source})
        if "ids" in shapes:
            assert shapes["ids"] == shapes["rows"][:1]


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_columns(tmp_path: Path, name: str) -> None:
    (source := tmp_path / name).write_bytes(SEEDS[name]())
    columns = ["vector"] if name.startswith("table") else None
    fuzz(source, source, Options(columns=columns, attributes=["all"]))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("table.arrow", b'"start"', b'"sxart"', "pandas metadata is damaged"),
        ("plain.csv", b"7,", b"7.0e+" + b"9" * 20 + b",", "no exact 64-bit integer"),
    ],
)
def test_findings(tmp_path: Path, name: str, old: bytes, new: bytes, message: str) -> None:
    (source := tmp_path / name).write_bytes(SEEDS[name]().replace(old, new))
    with pytest.raises(ValueError, match=message):
        convert(source, tmp_path / "out", Options(id_column="__index_level_0__"))


@pytest.mark.parametrize("zipped", [False, True])
def test_damaged_pytorch_files(tmp_path: Path, zipped: bool) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    state = {"model": {"weight": torch.ones(3, 2), "items": torch.arange(3)}}
    torch.save(state, source := tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    fuzz(source, source, Options())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("member", [".metadata", "__0_0.distcp"])
def test_damaged_distributed_checkpoints(tmp_path: Path, member: str) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from torch.distributed import checkpoint

    checkpoint.save({"weight": torch.ones(3, 2)}, checkpoint_id=(source := tmp_path / "saved"))
    fuzz(source, source / member, Options())
