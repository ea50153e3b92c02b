"""Finds a table's files, their format, and the columns that lie outside them."""

import contextlib
import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from ._arrow import FILE_MAGIC, STREAM_MAGIC, ArrowPart
from ._conversion import Options
from ._json_lines import JsonLinesPart
from ._parquet import ParquetPart
from ._part import Part
from ._text import TextPart

_FORMATS = ParquetPart, ArrowPart, JsonLinesPart, TextPart  # The first that a folder has wins.
_HEAD_BYTES = 1024
_UNFINISHED = "is still being written, or its job has failed"
_LOGGED = "keeps rows that have been deleted or replaced: export it as plain Parquet"
_REFUSED_FOLDERS = {"_temporary": _UNFINISHED, "_delta_log": _LOGGED, ".hoodie": _LOGGED}
_ABSENT_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Every fault of a library becomes a ValueError that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path}: {error}: give its --encoding, such as cp1252 or utf-16"
        ) from None
    except (ValueError, OverflowError, OSError, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"{path}: {error}") from None


def _format_of(path: Path, options: Options) -> type[Part] | None:
    with blaming(path), Part(path, options).open_bytes() as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return ParquetPart
    if head.startswith((FILE_MAGIC, STREAM_MAGIC)):
        return ArrowPart
    text = head.decode(options.encoding or "utf-8-sig", "ignore").lstrip("\ufeff \t\r\n")
    if not text or "\0" in text:
        return None
    is_json = re.match(r'\{\s*["}]|\[\s*\{|\[[^\]]*,[^\]]*(\]\s*(\n|$)|$)', text)
    return JsonLinesPart if is_json and not options.delimiter else TextPart


def _in_natural_order(path: Path) -> list[str | int]:
    """part-2 comes before part-10."""
    return [int(each) if n % 2 else each for n, each in enumerate(re.split(r"(\d+)", str(path)))]


def _files(folder: Path) -> Iterator[Path]:
    """As in Hadoop, a name that starts with . or _ is no part, unless it is a partition's."""
    for name in os.listdir(folder):
        path = folder / name
        if name in _REFUSED_FOLDERS:
            raise ValueError(f"{folder} has {name}, so it {_REFUSED_FOLDERS[name]}")
        if name.endswith(".metadata.json"):  # Iceberg's
            raise ValueError(f"{folder.parent} has {name}, so it {_LOGGED}")
        if name.startswith((".", "_")) and "=" not in name:
            continue
        yield from _files(path) if path.is_dir() else [path]


def _is_blank(part: type[Part], path: Path, options: Options) -> bool:
    """Spark writes such a part for a task without rows. One of a binary format is damaged."""
    if part in (ParquetPart, ArrowPart):
        return False
    with blaming(path), Part(path, options).open_bytes() as file:
        return not file.read(1)


def find_parts(source: Path, options: Options) -> tuple[list[Part], list[str]]:
    """The parts in order, and the names of a folder's other files."""
    files = sorted(_files(source), key=_in_natural_order) if source.is_dir() else [source]
    formats = {path: _format_of(path, options) for path in files}
    chosen = next((each for each in _FORMATS if each in formats.values()), None)
    if not chosen:
        raise ValueError(
            f"{source} is empty, or neither Parquet, Arrow, PyTorch's nor text in "
            f"{options.encoding or 'UTF-8'} (see --encoding); `hotrow load` reads or names the rest"
        )
    shared = "columns", "skip_columns", "id_column", "keys", "attributes"
    options.allow_only(shared + chosen.option_names, source, chosen.format_name)
    suffixes = {path.suffix for path in files if formats[path] is chosen}
    parts: list[Part] = []
    for path in files:
        if path.suffix in suffixes and not _is_blank(chosen, path, options):
            with blaming(path):
                parts.append(chosen(path, options))
    return parts, [str(path.relative_to(source)) for path in files if path.suffix not in suffixes]


def partitions(source: Path, part: Part) -> dict[str, str | None]:
    """The columns that folders such as `country=de` stand for."""
    pairs = (unquote(name).partition("=") for name in part.path.relative_to(source).parts[:-1])
    return {
        name: None if value == _ABSENT_PARTITION else value
        for name, equals, value in pairs
        if equals and name not in part.kinds
    }
