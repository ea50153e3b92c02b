"""Parquet files, some pages at a time, however large their row groups are."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ._conversion import PIECE_VALUES, Options
from ._part import Kind, Part, Piece

_BUFFER_BYTES = 1 << 16  # for each column
_PIECE_BYTES = 4 * PIECE_VALUES
_LEAST_ROWS = 64
_MOST_ROWS = 4096  # A sparse vector has more values than the file shows.


def _piece_rows(file: Any, names: list[str]) -> int:
    """By the first rows. Asking pyarrow for a damaged column's statistics aborts the process."""
    for first in file.iter_batches(_LEAST_ROWS, columns=names, use_threads=False):
        rows = _PIECE_BYTES * len(first) // max(int(first.nbytes), 1)
        return min(max(rows, _LEAST_ROWS), _MOST_ROWS)
    return _LEAST_ROWS


class ParquetPart(Part):
    format_name = "Parquet"

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        self.take_schema(pq.read_schema(path))

    def pieces(self, wanted: Mapping[str, Kind]) -> Iterator[tuple[int, Piece]]:
        names = [name for name in wanted if name in self.kinds]
        with pq.ParquetFile(
            self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        ) as file:
            step = _piece_rows(file, names)
            for number in range(file.num_row_groups):
                for batch in file.iter_batches(step, [number], names, use_threads=False):
                    batch.validate(full=True)  # The library trusts a file's strings.
                    yield len(batch), {name: batch[name] for name in names}
