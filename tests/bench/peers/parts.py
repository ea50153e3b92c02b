"""For the case files/convert: writes Parquet parts, and converts them in a process of their own.

It answers on its input, for the rows of a part that it is given and for ten times as many.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotrow._convert import Options, convert

PARTS = 4
DIM = 128


def write_parts(folder: Path, rows: int) -> None:
    """Each is one row group. The value j of the row with id i is i + j / 128, as far as it fits."""
    folder.mkdir()
    for part in range(PARTS):
        ids = np.arange(part * rows, (part + 1) * rows)
        values = np.add.outer(ids, np.arange(DIM) / DIM, dtype=np.float32)
        vectors = pa.ListArray.from_arrays(np.arange(rows + 1) * DIM, values.ravel())
        table = pa.table({"id": ids, "embedding": vectors})
        pq.write_table(table, folder / f"part-{part}.parquet", rows)


def convert_parts(folder: Path) -> None:
    """Prints the seconds and the peak of the resident set in MiB."""
    target = folder.with_suffix(".safetensors")
    start = time.perf_counter()
    shapes, _ = convert(folder, target, Options())
    seconds = time.perf_counter() - start
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    count = shapes["rows"][0]
    last = np.fromfile(target, np.float32, DIM, offset=target.stat().st_size - 8 * count - 4 * DIM)
    assert count == pq.ParquetDataset(folder).read(["id"]).num_rows and last[0] == count - 1
    target.unlink()
    print(json.dumps([seconds, int(peak) / 1024]))


def measure(rows: int) -> list[float]:
    folder = Path(f"parts-{rows}")
    write_parts(folder, rows)
    figures: list[float] = json.loads(subprocess.check_output([sys.executable, __file__, folder]))
    return figures


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        usual = int(sys.argv[1])
        os.write(0, json.dumps(measure(usual) + measure(10 * usual)).encode() + b"\n")
    else:
        convert_parts(Path(sys.argv[1]))
