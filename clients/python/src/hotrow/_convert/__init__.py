"""Reads the formats that need a Python library, and writes safetensors. Faults are ValueError.

A format is a module, which is imported, with its library, only for a source of that format. Each
gives a `Conversion`, whose tensors are read a piece at a time as they are written.
"""

import re
from pathlib import Path

from ._conversion import Conversion, Options
from ._safetensors import write_safetensors

__all__ = ["Options", "convert"]

# A zip archive whose first member is PyTorch's pickle, or a pickle of its magic number.
_PYTORCH_START = re.compile(rb"(?s)PK\x03\x04.{26}[^\0]*/data\.pkl|\x80.{1,24}l\xfc\x9cF\xf9 j")
_HEAD_BYTES = 512


def _is_pytorchs(source: Path) -> bool:
    with open(source, "rb") as file:
        return bool(_PYTORCH_START.match(file.read(_HEAD_BYTES)))


def _read(source: Path, options: Options) -> Conversion:
    if source.is_dir() and any(source.glob("*.distcp")):
        from ._distributed import read_distributed

        return read_distributed(source, options)
    if not source.is_dir() and _is_pytorchs(source):
        from ._pytorch import read_pytorch

        return read_pytorch(source, options)
    from ._table import read_table

    return read_table(source, options)


def convert(
    source: Path, target: Path, options: Options
) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """Gives the shapes of what it wrote, and notes on what it took and what it left out."""
    if target.exists():
        files = source.rglob("*") if source.is_dir() else [source]
        if any(map(target.samefile, files)):
            raise ValueError(f"{target} is read, and would be overwritten: name another target")
    conversion = _read(source, options)
    return write_safetensors(conversion, target), conversion.notes
