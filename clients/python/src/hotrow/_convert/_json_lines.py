"""JSON Lines: an object a line, or a bare array of numbers.

Python's parser reads them, since pyarrow's rounds integers above 2^63, takes strings for dates,
and refuses a file for the changing type of a column that nobody asked for.
"""

import itertools
import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from ._conversion import Options, RowError
from ._part import SAMPLE_ROWS, Kind, Part, Piece, kind_of, wider

_PIECE_CHARACTERS = 1 << 21
_NOT_ARROW = (pa.ArrowException, OverflowError, TypeError)
_SCALARS: dict[type, Kind] = {int: "integer", float: "float", str: "string"}


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"line {number} is no whole JSON value ({getattr(error, 'msg', error)}): each row must "
            "have a line of its own, as from to_json(orient='records', lines=True)"
        ) from None
    if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
        return {"values": value}
    if not isinstance(value, dict):
        raise ValueError(
            f"line {number} is not one row: write an object a line, as "
            "to_json(orient='records', lines=True) does"
        )
    return value


def _kind(value: Any) -> Kind:
    if type(value) in _SCALARS:
        return _SCALARS[type(value)]
    try:
        return kind_of(pa.array([value]).type)
    except _NOT_ARROW:  # Reading a vector tells which of its values is no number.
        return "vector" if isinstance(value, list) and float in map(type, value) else "other"


def _array(name: str, values: list[Any], kind: Kind) -> Any:
    unsigned = kind == "integer" and any(type(each) is int and each >= 1 << 63 for each in values)
    column_type = pa.uint64() if unsigned else None
    try:
        return pa.array(values, column_type)
    except _NOT_ARROW:
        pass
    first = next(value for value in values if value is not None)
    for row, value in enumerate(values):
        try:
            pa.array([first, value], column_type)
        except _NOT_ARROW as error:
            raise RowError(f"{name} has a value that does not fit it", row, str(error)) from None
    raise ValueError(f"{name} has values of several types")


class JsonLinesPart(Part):
    format_name = "JSON Lines"
    option_names = ("encoding",)

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        with closing(self._records()) as records:
            sample = [record for record, _ in itertools.islice(records, SAMPLE_ROWS)]
        for record in sample:
            for name, value in record.items():
                self.kinds[name] = wider(self.kinds.get(name, "empty"), _kind(value))

    def _records(self) -> Generator[tuple[dict[str, Any], int], None, None]:
        """Each with the length of its line."""
        with self.open_text() as file:
            for number, line in enumerate(file, 1):
                if not line.isspace():
                    yield _record(line, number), len(line)

    def _piece(self, records: list[dict[str, Any]], wanted: Mapping[str, Kind]) -> Piece:
        return {
            name: _array(name, [record.get(name) for record in records], kind)
            for name, kind in wanted.items()
        }

    def pieces(self, wanted: Mapping[str, Kind]) -> Iterator[tuple[int, Piece]]:
        records, characters = [], 0
        for record, length in self._records():
            for name in record.keys() - self.kinds.keys():  # It is then reported as left out.
                self.kinds[name] = "other"
            records.append(record)
            characters += length
            if characters >= _PIECE_CHARACTERS:
                yield len(records), self._piece(records, wanted)
                records, characters = [], 0
        if records:
            yield len(records), self._piece(records, wanted)
