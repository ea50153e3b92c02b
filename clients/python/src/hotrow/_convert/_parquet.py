"""Parquet files, some pages at a time, however large their row groups are."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow.parquet as pq

from ._conversion import PIECE_VALUES, Options
from ._part import Kind, Part, Piece

_BUFFER_BYTES = 1 << 16  # for each column
_LEAST_ROWS = 64
_MOST_ROWS = 4096  # A sparse vector has more values than the file shows.


class ParquetPart(Part):
    format_name = "Parquet"

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        self.take_schema(pq.read_schema(path))

    def pieces(self, wanted: Mapping[str, Kind]) -> Iterator[tuple[int, Piece]]:
        names = [name for name in wanted if name in self.kinds]
        with pq.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                values = sum(group.column(n).num_values for n in range(group.num_columns))
                rows = PIECE_VALUES * group.num_rows // max(values, 1)
                step = min(max(rows, _LEAST_ROWS), _MOST_ROWS)
                for batch in file.iter_batches(step, [number], names, use_threads=False):
                    yield len(batch), {name: batch[name] for name in names}
