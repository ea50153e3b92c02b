"""Writes safetensors a piece at a time. The library of that name wants every tensor in memory."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._buffers import bfloat16
from ._conversion import PIECE_VALUES, Conversion

_WIDEST_ENTRY = {"dtype": "BF16", "shape": [1 << 64] * 2, "data_offsets": [1 << 64] * 2}


class Spool:
    """A 1-D tensor that waits in a temporary file for its turn. It can be read once."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it ends with the spool

    def __del__(self) -> None:
        self._file.close()

    def append(self, piece: NDArray[Any]) -> None:
        self._file.write(piece.astype(self._dtype, copy=False).tobytes())

    def __iter__(self) -> Iterator[NDArray[Any]]:
        self._file.seek(0)
        yield np.empty(0, self._dtype)  # so that a spool with nothing in it has a dtype
        while data := self._file.read(PIECE_VALUES * self._dtype.itemsize):
            yield np.frombuffer(data, self._dtype)


def _header(entries: dict[str, Any], metadata: dict[str, str]) -> bytes:
    return json.dumps({"__metadata__": metadata} | entries if metadata else entries).encode()


def _write_tensor(file: BinaryIO, pieces: Iterable[NDArray[Any]], start: int) -> dict[str, Any]:
    """There is at least one piece."""
    begin, rows = file.tell() - start, 0
    for piece in pieces:
        file.write(piece.ravel().view(np.uint8).data)
        rows += len(piece)
    kind = "BF" if piece.dtype == bfloat16 else piece.dtype.kind.upper()
    return {
        "dtype": f"{kind}{8 * piece.itemsize}",
        "shape": (rows, *piece.shape[1:]),
        "data_offsets": [begin, file.tell() - start],
    }


def write_safetensors(conversion: Conversion, target: Path) -> dict[str, tuple[int, ...]]:
    """Gives the shapes. The target appears whole or not at all.

    The shapes are known only at the end, so the header goes last, into room that was left for it.
    """
    room = len(_header(dict.fromkeys(conversion.tensors, _WIDEST_ENTRY), conversion.metadata))
    room += -room % 8
    partial = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with open(partial, "wb") as file:
            start = file.seek(8 + room)
            entries = {
                name: _write_tensor(file, pieces, start)
                for name, pieces in conversion.tensors.items()
            }
            file.seek(0)
            file.write(room.to_bytes(8, "little"))
            file.write(_header(entries, conversion.metadata).ljust(room))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return {name: entry["shape"] for name, entry in entries.items()}
