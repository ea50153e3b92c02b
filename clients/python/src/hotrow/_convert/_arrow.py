"""Arrow's files, which Feather's are, and its streams, in which Hugging Face keeps data sets."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from ._conversion import Options
from ._part import Kind, Part, Piece

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"
_STREAM_END = STREAM_MAGIC + bytes(4)
_PIECE_ROWS = 4096


def _open(file: Any) -> tuple[Any, Iterator[Any]]:
    """The schema and the record batches."""
    if file.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC:
        file.seek(0)
        reader = pa.ipc.open_file(file)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    if file.read_at(len(_STREAM_END), max(file.size() - len(_STREAM_END), 0)) != _STREAM_END:
        raise ValueError("the stream has no end: it is cut short, or its writer was not closed")
    file.seek(0)
    reader = pa.ipc.open_stream(file)
    return reader.schema, iter(reader)


class ArrowPart(Part):
    format_name = "Arrow"

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        with pa.OSFile(str(path)) as file:
            self.take_schema(_open(file)[0])

    def pieces(self, wanted: Mapping[str, Kind]) -> Iterator[tuple[int, Piece]]:
        names = [name for name in wanted if name in self.kinds]
        with pa.OSFile(str(self.path)) as file:
            for batch in _open(file)[1]:
                batch.validate(full=True)  # The library trusts a file's offsets.
                for start in range(0, len(batch), _PIECE_ROWS):
                    piece = batch.slice(start, _PIECE_ROWS)
                    yield len(piece), {name: piece[name] for name in names}
