"""python -m hotrow convert, checked by loading what it writes."""

import gzip
import io
import json
import os
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from conftest import Daemon, run_python

import hotrow
from hotrow.__main__ import main

pa = pytest.importorskip("pyarrow", reason="pyarrow is not installed")

import pyarrow.parquet as pq  # noqa: E402

ROWS = [[0.5, 1], [2, -3], [4, 8]]
IDS = [10, 20, 35]
SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@pytest.fixture
def folder(daemon: Daemon, request: pytest.FixtureRequest) -> Path:
    made = daemon.folder / request.node.name[:40].replace("/", "")
    made.mkdir(exist_ok=True)
    return made


def convert(source: Path, *flags: str) -> Path:
    main(["convert", str(source), "--replace", *flags])
    return source.with_suffix(".safetensors")


def parquet(folder: Path, name: str = "table.DATA", /, **columns: object) -> Path:
    """A column that is a range is an index, as pandas keeps one: in the metadata alone."""
    index = [
        {"kind": "range", "name": n or None, "start": c.start, "stop": c.stop, "step": c.step}
        for n, c in columns.items()
        if isinstance(c, range)
    ]
    stored = {n: c for n, c in columns.items() if not isinstance(c, range)}
    table = pa.table(stored, metadata={"pandas": json.dumps({"index_columns": index})})
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    pq.write_table(table, folder / name, row_group_size=2)
    return folder / name


def text(folder: Path, content: str | bytes, name: str = "table.DATA") -> Path:
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def check(client: hotrow.Client, target: Path, ids: list | None, rows: object = ROWS) -> None:
    """The table has just these rows. Without ids it is dense."""
    assert client.load("t", target, replace=True).rows == len(rows)
    assert (client.tables()["t"]["keys"] == "dense") == (ids is None)
    assert client.rows("t", ids or range(len(rows))).tolist() == np.float32(rows).tolist()


def sparse(size: int, indices: list[int], values: list[float]) -> dict:
    return {"type": 0, "size": size, "indices": indices, "values": values}


def test_parquet_with_vectors_and_ids(client: hotrow.Client, folder: Path) -> None:
    source = parquet(folder, title=["a", "b", "c"], key=[7, -2, 1 << 62], price=[0.5] * 3, v=ROWS)
    done = run_python("-m", "hotrow", "convert", source, "--id-column", "key", socket="")
    assert done.stdout.endswith(f"hotrow load NAME {folder}/table.safetensors\n")
    client.load("t", folder / "table.safetensors")
    assert client.rows("t", [7, -2, 1 << 62]).tolist() == ROWS
    with pytest.raises(SystemExit, match="exists"):
        main(["convert", str(source), "--id-column", "key"])


@pytest.mark.parametrize("ids", [np.int8([7, -2, 0]), np.uint64([7, 2**64 - 2, 0])])
def test_parquet_ids_of_any_width(client: hotrow.Client, folder: Path, ids: np.ndarray) -> None:
    client.load("t", convert(parquet(folder, key=ids, v=ROWS), "--id-column", "key"))
    assert client.rows("t", [7, -2, 0]).tolist() == ROWS


def test_parquet_with_a_column_for_each_value(client: hotrow.Client, folder: Path) -> None:
    x, y = np.array(ROWS, np.float32).T
    client.load("t", convert(parquet(folder, x=x, y=y)))
    client.load("u", convert(parquet(folder, x=x, n=[1, -3, 8]), "--columns", "x,n"))
    client.load("v", convert(parquet(folder, n=[5, 6, 7], v=ROWS), "--id-column", "none"))
    for table in "tuv":
        assert client.rows(table, [0, 1, 2]).tolist() == ROWS
    source = parquet(folder, x=[0.5] * 4, n=[7.0, 3, 9, 5])
    check(client, convert(source, "--skip-columns", "none"), None, [[0.5, n] for n in (7, 3, 9, 5)])
    client.drop("t")
    check(client, convert(source, "--id-column", "n"), [7, 3, 9, 5], [[0.5]] * 4)


def test_a_page_with_a_wrong_checksum_is_refused(tmp_path: Path) -> None:
    """Spark writes checksums."""
    source = tmp_path / "table.parquet"
    plain = {"compression": "none", "write_statistics": False}
    pq.write_table(pa.table({"x": [0.3]}), source, write_page_checksum=True, **plain)
    source.write_bytes(source.read_bytes().replace(np.float64(0.3).tobytes(), bytes(8)))
    with pytest.raises(SystemExit, match="checksum"):
        convert(source)


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"v": [[1.0], [2.0], [3.0, 4]]}, [], "2 values in row 2"),
        ({"v": [[1.0], None]}, [], "empty in row 1"),
        ({"v": [[1.0, 2], [3, None]]}, [], "empty value in row 1"),
        ({"v": ROWS, "w": ROWS}, [], "--columns"),
        ({"n": [1, 2, 3], "v": ROWS}, [], "n may hold ids"),
        ({"x": [0.5] * 4, "n": [7.0, 3, 9, 5]}, [], "column n has whole numbers that all differ"),
        ({"n": [1], "m": [2], "x": [0.5]}, ["--id-column", "n"], "--columns"),
        ({"n": [b"a"], "x": [0.5]}, ["--id-column", "n"], "n has binary in place of integers"),
        ({"x": [0.5]}, ["--id-column", "n"], "no column n, only"),
        ({"x": [0.5]}, ["--columns", "y"], r"no column y of numbers, only: x \(float\)"),
        ({"item_id": [7.0], "x": [0.5]}, ["--id-column", "none"], "--columns"),
        ({"id": [7, 8, 9.5], "v": ROWS}, [], "id is no whole number in row 2"),
        ({"id": np.float32([1, 2, 2**24]), "v": ROWS}, [], "too large .* in row 2"),
        ({"id": [1, None, 3], "v": ROWS}, [], "id is empty in row 1"),
        ({"id": ["a", "b", "c\0"], "v": ROWS}, [], "NUL byte in row 2"),
        ({"id": ["a" * 1025], "x": [0.5]}, [], "over 1024 bytes in row 0"),
        ({"user_id": IDS, "itemId": IDS, "v": ROWS}, [], "user_id or itemId may hold the ids"),
        ({"id": range(1, 5), "v": ROWS}, [], "3 rows, but its index id has 4"),
        ({"id": range(1, 3), "v": ROWS}, [], "3 rows, but its index id has 2"),
        ({"v": [[], [1.0]]}, [], "empty in row 0"),
        ({"v": [[1.0], [2.0], [1e39]]}, [], "float32 cannot hold in row 2"),
        ({"v": pa.array([sparse(2, [2], [1])], SPARK_VECTOR)}, [], "out of range"),
        ({"v": pa.array([sparse(2, [1, 1], [1, 2])], SPARK_VECTOR)}, [], "or of order"),
        ({"v": pa.array([sparse(2, [0], [1, 2])], SPARK_VECTOR)}, [], "as many indices"),
        ({"v": pa.array([sparse(1 << 30, [], [])], SPARK_VECTOR)}, [], "more than 16384"),
        ({"v": ROWS}, ["--delimiter", ";"], "Parquet, which has no use for --delimiter"),
        ({"v": ROWS}, ["--keys", "string"], "needs an --id-column"),
        ({"v": ROWS, "a": [0.5] * 3}, ["--attributes", "a:int"], "as in a:float"),
        ({"v": ROWS, "a": [b""] * 3}, ["--attributes", "a"], "give a a type"),
        ({"v": ROWS, "a": ["b"] * 3}, ["--attributes", "a:float"], "in place of numbers"),
        ({"v": ROWS, "é": ["b"] * 3}, ["--attributes", "é"], "cannot name an attribute"),
        ({"x": np.zeros(0)}, [], "no rows"),
    ],
)
def test_parquet_faults(tmp_path: Path, columns: dict, flags: list[str], message: str) -> None:
    with pytest.raises(SystemExit, match=message):
        convert(parquet(tmp_path, **columns), *flags)
    assert os.listdir(tmp_path) == ["table.DATA"]


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ({"item_id": IDS, "year": [1, 2, 3], "tokens": [[1], [], [2]]}, IDS),
        ({"id": np.float64(IDS)}, IDS),
        ({"id": [Decimal(n) for n in (7, 2**62 + 1, -2)]}, [7, 2**62 + 1, -2]),
        ({"id": pa.array(IDS).dictionary_encode()}, IDS),
        ({"item": range(30, 0, -10)}, [30, 20, 10]),
        ({"item": range(3), "title": list("abc")}, None),
        ({"": range(3)}, None),
        ({"": range(1, 4)}, [1, 2, 3]),
        ({"": range(1, 4), "id": IDS}, IDS),
    ],
)
def test_ids_are_found(client: hotrow.Client, folder: Path, columns: dict, ids: list) -> None:
    check(client, convert(parquet(folder, v=ROWS, **columns)), ids)


def test_an_index_that_pandas_wrote(client: hotrow.Client, folder: Path) -> None:
    source = text(folder, (Path(__file__).parent / "files/range_index.parquet").read_bytes())
    rows = [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9], [1.1, 1.2, 1.3]]
    check(client, convert(source), [1, 2, 3, 4], rows)


def test_what_is_left_out_is_told(folder: Path, capsys: pytest.CaptureFixture) -> None:
    parquet(folder, "parts/a.parquet", sku=list("abc"), v=ROWS)
    text(folder, "Notes", "parts/README.md")
    convert(folder / "parts")
    told = capsys.readouterr().out
    assert "ids: none" in told and "--attributes): sku\n" in told and "out: README.md" in told
    convert(text(folder, '{"v": [0.5]}\n' * 200 + '{"v": [0.5], "id": 7}'))
    assert "--attributes): id\n" in capsys.readouterr().out


def test_a_folder_of_parts(client: hotrow.Client, folder: Path) -> None:
    parts = folder / "parts"
    for number, row in zip((1, 2, 10), ROWS, strict=True):
        values = pa.array([row], pa.list_(pa.float32() if number == 1 else pa.float64()))
        parquet(parts, f"part-{number}.parquet", v=values, **{"": range(1)})
    parquet(parts, "part-0.parquet", v=pa.array([], pa.list_(pa.float32())), **{"": range(0)})
    for hidden in "_SUCCESS", ".part-1.parquet.crc":
        text(parts, "", hidden)
    check(client, convert(parts), None)
    with pytest.raises(SystemExit, match="would be overwritten"):
        main(["convert", str(parts), str(parts / "part-1.parquet"), "--replace"])

    parquet(parts, "part-3.parquet", v=ROWS, id=IDS)
    with pytest.raises(SystemExit, match="part-1.parquet: id is empty in row 0"):
        convert(parts)
    parquet(parts, "part-3.parquet", v=[[0.5]], **{"": range(1)})
    with pytest.raises(SystemExit, match="part-3.parquet: v has 1 values in row 0"):
        convert(parts)
    for damaged in b"", (parts / "part-1.parquet").read_bytes()[:-9]:
        text(parts, damaged, "part-3.parquet")
        with pytest.raises(SystemExit, match="part-3.parquet"):
            convert(parts)
    (parts / "part-3.parquet").unlink()
    for name, message in ("_temporary", "still being written"), ("_delta_log", "deleted"):
        (parts / name).mkdir()
        with pytest.raises(SystemExit, match=message):
            convert(parts)
        (parts / name).rmdir()


def test_ids_in_the_metadata_or_the_path_of_parts(client: hotrow.Client, folder: Path) -> None:
    parquet(folder, "mixed/0.parquet", v=ROWS[:2], id=range(10, 30, 10))
    parquet(folder, "mixed/1.parquet", v=ROWS[2:], id=[35])
    check(client, convert(folder / "mixed"), IDS)
    for number, row in zip(IDS, ROWS, strict=True):
        parquet(folder, f"hive/id={number}/part-0", v=pa.array([row], pa.list_(pa.float32())))
    check(client, convert(folder / "hive"), IDS)
    parquet(folder, "sorted/land=de/part-0", v=ROWS)
    with pytest.raises(SystemExit, match="changed the order"):
        convert(folder / "sorted")


def test_strings_become_keys(client: hotrow.Client, folder: Path) -> None:
    keys = ["007", "größe", " x"]
    for column in keys, pa.array(keys).dictionary_encode(), pa.array(keys, pa.large_string()):
        client.load("t", convert(parquet(folder, id=column, v=ROWS)), replace=True)
        assert client.rows("t", keys).tolist() == ROWS
    client.load("u", convert(text(folder, CSV.replace("10", "010")), "--keys", "string"))
    client.load("v", convert(text(folder, JSON_LINES.replace("10", "9")), "--keys", "string"))
    assert client.rows("u", ["010", "20", "35"]).tolist() == ROWS
    assert client.rows("v", ["9", "20", "35"]).tolist() == ROWS


@pytest.mark.parametrize("format_name", ["parquet", "arrow", "json"])
def test_columns_become_attributes(client: hotrow.Client, folder: Path, format_name: str) -> None:
    columns = {
        "count": [2**62 + 1, None, -3],
        "price": [None, 2, 0.5],
        "new": [True, False, None],
        "brand": ["größe", None, ""],
        "sizes": [[3, 17], None, [2**40]],
        "countries": [None, ["de", "fr"], ["at"]],
    }
    table = pa.table({"id": IDS, "v": ROWS, **columns})
    for name, part in ("0", table[:2]), ("1", table[2:]):
        if format_name == "parquet":
            pq.write_table(part, folder / name)
        elif format_name == "arrow":
            with pa.ipc.new_file(folder / name, part.schema) as file:
                file.write_table(part)
        else:
            text(folder, "\n".join(map(json.dumps, part.to_pylist())), name)
    check(client, convert(folder, "--attributes", "all"), IDS)
    assert client.get("t", IDS).attributes == columns
    client.load("u", convert(folder, "--attributes", "count:string,brand"))
    counts = [str(2**62 + 1), None, "-3"]
    assert client.get("u", IDS).attributes == {"count": counts, "brand": columns["brand"]}


def test_attributes_of_folders_times_and_text(client: hotrow.Client, folder: Path) -> None:
    seen = pa.array([1500, None, -1], pa.timestamp("ms", "UTC"))
    day = pa.array([1, 2, None], pa.date32())
    parquet(folder, "hive/land=a%2Fb/0", id=list("abc"), v=ROWS, seen=seen, day=day)
    client.load("t", convert(folder / "hive", "--attributes", "all"))
    expected = {"land": ["a/b"] * 3, "seen": [1, None, -1], "day": [86400, 172800, None]}
    assert client.get("t", list("abc")).attributes == expected
    source = text(folder, "id,n,brand,x\n1,,fig,0.5\n2,7,,1.5\n")
    client.load("u", convert(source, "--attributes", "n,brand"))
    assert client.get("u", [1, 2]).attributes == {"n": [None, 7], "brand": ["fig", None]}


def test_sparks_vectors(client: hotrow.Client, folder: Path) -> None:
    vectors = [{"type": 1, "values": [1.0, 2, 3]}, sparse(3, [0, 2], [4.0, 5]), sparse(3, [], [])]
    rows = [[1, 2, 3], [4, 0, 5], [0, 0, 0]]
    check(client, convert(parquet(folder, features=pa.array(vectors, SPARK_VECTOR))), None, rows)
    lines = [json.dumps({"features": each}) for each in vectors]
    check(client, convert(text(folder, "\n".join(lines))), None, rows)
    check(client, convert(text(folder, lines[0])), None, rows[:1])


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow(client: hotrow.Client, folder: Path, writer: object) -> None:
    rows = np.arange(10000, dtype=np.float16).reshape(-1, 2)
    vectors = pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
    table = pa.table({"id": np.arange(len(rows)) * 3, "v": vectors})
    source = folder / "table.arrow"
    with writer(source, table.schema) as file:
        file.write_table(table, 4500)
    check(client, convert(source), table["id"].to_pylist(), rows)
    assert client.tables()["t"]["row_type"] == "float16"
    with pytest.raises(SystemExit, match="table.arrow"):
        convert(text(folder, source.read_bytes()[:-8], source.name))


JSON_LINES = '{"id":10,"v":[0.5,1]}\n{"v":[2,-3],"id":20}\n{"id":35,"v":[4,8]}\n'
CSV = 'id,v\n10,"[0.5, 1]"\n20,"[2, -3]"\n35,"[4, 8]"\n'


@pytest.mark.parametrize(
    ("content", "flags", "ids"),
    [
        (JSON_LINES, "", IDS),
        ("\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"), "", IDS),
        (JSON_LINES.encode("utf-16"), "--encoding utf-16", IDS),
        (JSON_LINES.replace("20", str(2**64 - 2)), "", [10, -2, 35]),
        (JSON_LINES.replace("10,", '10,"x":1,').replace("35,", '35,"x":[""],'), "", IDS),
        ("[0.5, 1]\n[2, -3]\n[4, 8]", "", None),
        (CSV, "", IDS),
        ("\ufeff" + CSV.replace("\n", "\r\n"), "", IDS),
        (CSV.replace(", ", "\n  "), "", IDS),
        (CSV.replace("20,", " \n\n20,"), "", IDS),
        (CSV.replace("[", "array([").replace("]", "], dtype=float32)"), "", IDS),
        (CSV.replace("[", "tensor([[").replace("]", "]])"), "", IDS),
        (CSV.replace("0.5", "np.float32(0.5)"), "", IDS),
        (CSV.replace("[", "{").replace("]", "}"), "", IDS),
        (
            CSV.replace("id", "id, Größe").replace(',"', ',é,"').encode("cp1252"),
            "--encoding cp1252",
            IDS,
        ),
        ("Items\n\n" + CSV, "--header-lines 3", IDS),
        (",x,y\n10,0.5,1.\n20,2,-3\n35,4,8", "--skip-columns none", IDS),
        ("10;0,5;1\n20;2;-3\n35;4;8", "--decimal comma --id-column 1 --columns 2,3", IDS),
        ("1.0e+01:0.5 1\n20.000:2 -3\n35:4 8", "--delimiter : --id-column 1", IDS),
    ],
)
def test_text(client: hotrow.Client, folder: Path, content: str, flags: str, ids: list) -> None:
    check(client, convert(text(folder, content), *flags.split()), ids)


@pytest.mark.parametrize(("content", "suffix"), [(JSON_LINES, "json"), (CSV, "csv")])
def test_compressed_parts_of_text(
    client: hotrow.Client, folder: Path, content: str, suffix: str
) -> None:
    lines = content.splitlines(keepends=True)
    header = lines[:-3]
    for number, part in enumerate([[], header, header + lines[-3:-1], header + lines[-1:]]):
        text(folder, gzip.compress("".join(part).encode()), f"part-{number}.{suffix}.gz")
    check(client, convert(folder), IDS)


def test_a_fault_far_down_has_its_row(tmp_path: Path) -> None:
    row = json.dumps([0.125] * 50)
    for line, bad in (f'{{"v": {row}}}\n', '{"v": [0.5]}'), (f'"{row}"\n', '"[0.5]"'):
        with pytest.raises(SystemExit, match="1 values in row 7000; the first row has 50"):
            convert(text(tmp_path, line * 7000 + bad))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON_LINES[:-4], "line 3 is no whole JSON value"),
        ('{"ids": [10, 20], "rows": [[0.5], [1.5]]}', "say which columns hold the values"),
        (JSON_LINES + "null", "line 4 is not one row"),
        ('[{"id": 1, "v": [0.5]}]', "lines=True"),
        (JSON_LINES.replace(',"id":20', ""), "id is empty in row 1"),
        (JSON_LINES.replace("20", '"b"'), "id has a value that does not fit it in row 1"),
        (JSON_LINES.replace("[0.5,1]", "null"), "v is empty in row 0"),
        (CSV.replace("0.5, 1", "0.5, ..., 1"), "in row 0; the vector was shortened"),
        (CSV.replace("[2, -3]", "(2,[1],[-3.0])"), "no number, in row 1"),
        (CSV.replace("20", "1.23457E+11"), "no exact 64-bit integer, in row 1"),
        (CSV.replace('"', ""), "line 2 has 3 fields"),
        (CSV + "id,v\n", "'v', which is no number, in row 3"),
        ("x,y,z\n[0.5,1.5,2.5]\n", "which is no number, in row 0"),
        ('v\n[]\n"[0.5, 1]"\n', "v is empty in row 0"),
        ('v\n"[0.5, 1]"\n\n"[0.5, 1]"\n', "v is empty in row 1"),
        (",,\n0.5,1.5,2.5\n", "header or a row"),
        ("1,2\n", "header or a row"),
        ("10.000000,0.5\n20.000000,1.5\n", "1 may hold ids"),
        ("x,y\n0.5,NA\n0.5,1.5\n", "y has 'NA', which is no number, in row 0"),
        ("x,y\n0.5,(0.5)\n", "y has .*, which is no number, in row 0"),
        ('x,y\n0.5,"1,234.5"\n0.5,1.5\n0.5,1.5\n', "y has '1,234.5', which is no number"),
        (JSON_LINES.replace("0.5,1", '0.5,"n/a"'), "v has a value that does not fit it in row 0"),
        ("x,y\n0.5,\n0.5,1.5\n", "y is empty in row 0"),
        ('v\n"0,5 1,5"\n', "--decimal"),
        ("7,0.5|1.5\n", "--delimiter"),
        ("x,x\n0.5,1.5\n", "two columns are named 'x'"),
        ("x,y\n", "no rows"),
        ("é,v\n".encode("cp1252"), "--encoding"),
        (CSV.encode("utf-16"), "--encoding"),
        (b"", "is empty"),
    ],
)
def test_faults_of_text(tmp_path: Path, content: str | bytes, message: str) -> None:
    with pytest.raises(SystemExit, match=message):
        convert(text(tmp_path, content))
    assert os.listdir(tmp_path) == ["table.DATA"]


PEAK_OF_CONVERT = """
import re, sys, hotrow.__main__
hotrow.__main__.main(["convert", sys.argv[1], "--attributes", "all"])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def test_memory_grows_neither_with_the_parts_nor_with_their_row_groups(tmp_path: Path) -> None:
    def peak_mib(name: str, parts: int, rows: int) -> float:
        values = np.random.default_rng(0).random(rows * 64, np.float32)
        vectors = pa.FixedSizeListArray.from_arrays(values, 64)
        table = pa.table({"id": np.arange(rows), "price": values[:rows], "v": vectors})
        (tmp_path / name).mkdir()
        pq.write_table(table, tmp_path / name / "0.parquet", use_dictionary=False)
        for number in range(1, parts):
            os.link(tmp_path / name / "0.parquet", tmp_path / name / f"{number}.parquet")
        done = run_python("-c", PEAK_OF_CONVERT, tmp_path / name, socket="")
        assert f"rows {parts * rows} x 64" in done.stdout
        (tmp_path / f"{name}.safetensors").unlink()
        return int(done.stdout.split()[-1]) / 1024

    small = peak_mib("small", 2, 25_000)  # 12 MiB, and the others 122
    assert peak_mib("many", 20, 25_000) < small + 30
    assert peak_mib("tall", 1, 500_000) < small + 30


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints(client: hotrow.Client, folder: Path, zipped: bool) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    rows = torch.tensor(ROWS)
    state = {"a": rows.bfloat16(), "b": rows.T.contiguous().T.half(), "bias": rows[0]}
    source = folder / "model.pt"
    torch.save({"epoch": 3, "model": state}, source, _use_new_zipfile_serialization=zipped)
    for name, row_type in ("model.a", "bfloat16"), ("model.b", "float16"):
        client.load(name, convert(source), tensor=name)
        assert client.rows(name, [0, 1, 2]).tolist() == ROWS
        assert client.tables()[name]["row_type"] == row_type
    assert client.load("one", convert(source, "--tensor", "model.b")).rows == 3
    with pytest.raises(SystemExit, match="it has: model.a, model.b"):
        convert(source, "--tensor", "b")
    with pytest.raises(SystemExit, match="would be overwritten"):
        main(["convert", str(source), str(source), "--replace"])
    source.write_bytes(source.read_bytes()[:-20])
    with pytest.raises(SystemExit, match="cannot read|damaged"):
        convert(source)


def test_a_pickled_model_and_other_files_are_refused(tmp_path: Path) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    source = tmp_path / "model.pt"
    with pytest.raises(SystemExit, match="No such file"):
        convert(source)
    torch.save(torch.nn.Embedding(2, 2), source)
    with pytest.raises(SystemExit, match="state_dict"):
        convert(source)
    np.savez(archive := io.BytesIO(), rows=ROWS)
    for other in b"\x93NUMPY\x01\0", archive.getvalue(), pickle.dumps(ROWS):
        source.write_bytes(other)
        with pytest.raises(SystemExit, match="neither.*hotrow load"):
            convert(source)


def test_a_checkpoint_keeps_what_may_be_ids(
    client: hotrow.Client, folder: Path, capsys: pytest.CaptureFixture
) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    saved = {"rows": torch.tensor(ROWS), "items": torch.tensor(IDS), "names": list("abc")}
    torch.save(saved, folder / "model.pt")
    client.load("t", convert(folder / "model.pt"), ids_tensor="items")
    assert client.rows("t", IDS).tolist() == ROWS
    assert "--ids-tensor: items\nleft out: names\n" in capsys.readouterr().out


@pytest.mark.usefixtures("process_group")
def test_a_distributed_checkpoint(client: hotrow.Client, folder: Path) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from torch.distributed import checkpoint
    from torch.distributed._shard.sharded_tensor import Shard, init_from_local_shards

    def sharded(dim: int) -> torch.Tensor:
        """As TorchRec's tables are, by rows or by columns."""
        shards = [
            Shard.from_tensor_and_offsets(each.contiguous(), [0, 4 * n] if dim else [4 * n, 0], 0)
            for n, each in enumerate(rows.split(4, dim))
        ]
        return init_from_local_shards(shards, *rows.shape)

    rows = torch.arange(80.0).view(10, 8)
    state = {"by_rows": sharded(0), "by_columns": sharded(1), "half": rows.bfloat16(), "step": 3}
    source = folder / "step-3"
    checkpoint.save({"model": state}, checkpoint_id=source)
    assert len(client.load_all("m", convert(source))) == 3
    for table in client.tables():
        assert client.rows(table, range(10)).tolist() == rows.tolist()

    metadata = pickle.loads((source / ".metadata").read_bytes())
    assert len(metadata.state_dict_metadata["model.by_rows"].chunks) == 3
    del metadata.state_dict_metadata["model.by_rows"].chunks[1]
    text(source, pickle.dumps(metadata), ".metadata")
    with pytest.raises(SystemExit, match="do not cover its rows 0 to 7"):
        convert(source)
    text(source, b"", "__0_0.distcp")
    with pytest.raises(SystemExit, match="cannot read model.half"):
        convert(source, "--tensor", "model.half")
    text(source, pickle.dumps(print), ".metadata")
    with pytest.raises(SystemExit, match="builtins.print, which could run code"):
        convert(source)
    (source / ".metadata").unlink()
    with pytest.raises(SystemExit, match="hidden file .metadata"):
        convert(source)


@pytest.mark.parametrize(
    "name",
    [
        "id",
        "ID",
        "ids",
        "Key",
        "index",
        "idx",
        "item_id",
        "ITEM_ID",
        "a.id",
        "a-id",
        "movieId",
        "xID",
        "grid",
        "valid",
        "ida",
    ],
)
def test_convert_and_load_take_the_same_names_for_ids(client, folder, name) -> None:
    path = text(folder, f"x,{name}\n0.5,7\n1.5,3\n2.5,9\n", "table.csv")
    if name in ("grid", "valid", "ida"):
        with pytest.raises(hotrow.errors.BadFile, match="may hold ids"):
            client.load("t", path)
        with pytest.raises(SystemExit, match="may hold ids"):
            convert(path)
        return
    for table, file in ("loaded", path), ("converted", convert(path)):
        client.load(table, file)
        assert client.rows(table, [3, 9]).tolist() == [[1.5], [2.5]]
