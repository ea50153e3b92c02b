"""Columns that become a table's attributes, in the tensors that a snapshot has for them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ._arrays import (
    as_bytes,
    as_numbers,
    list_members,
    plain,
    refuse_where,
    to_float32,
    whole_numbers,
)
from ._columns import described
from ._conversion import RowError
from ._part import Kind, kind_of
from ._safetensors import Spool

_NAME = re.compile(r"(?! )[A-Za-z0-9_./ -]{1,63}(?<! )")
_MOST_ATTRIBUTES = 64
_MOST_LENGTH = 65535  # of a string in bytes, and of a set
_DEFAULT_TYPES: dict[Kind, str] = {
    "integer": "int",
    "boolean": "int",
    "time": "int",
    "float": "float",
    "decimal": "float",
    "string": "string",
    "integers": "int_set",
    "strings": "string_set",
}
_READ_AS: dict[str, Kind] = {
    "int": "integer",
    "float": "float",
    "string": "string",
    "int_set": "integers",
    "string_set": "strings",
}


def parse_attributes(given: list[str], kinds: Mapping[str, Kind]) -> dict[str, str]:
    """Each entry is a column, or `column:type`. Gives the type of each column."""
    types = {}
    for name, _, named_type in (entry.partition(":") for entry in given):
        if name not in kinds:
            raise ValueError(f"there is no column {name}, only: {described(kinds)}")
        types[name] = named_type or _DEFAULT_TYPES.get(kinds[name], "")
        if types[name] not in _READ_AS:
            raise ValueError(
                f"give {name} a type, as in {name}:int; they are {', '.join(_READ_AS)}"
            )
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name an attribute: rename the column")
    if len(types) > _MOST_ATTRIBUTES:
        raise ValueError(f"a table has at most {_MOST_ATTRIBUTES} attributes, not {len(types)}")
    return types


def can_be_attribute(name: str, kind: Kind) -> bool:
    return kind in _DEFAULT_TYPES and bool(_NAME.fullmatch(name))


class _Offsets(Spool):
    """From 0, through all pieces."""

    def __init__(self) -> None:
        super().__init__(np.int64)
        self.end = 0
        self.append(np.zeros(1))

    def advance(self, lengths: NDArray[Any]) -> None:
        self.append(self.end + lengths.cumsum(dtype=np.int64))
        self.end += int(lengths.sum())


class Attribute:
    def __init__(self, name: str, type_name: str) -> None:
        self.name = name
        self.kind = _READ_AS[type_name]
        member_type = type_name.removesuffix("_set")
        self.values = Spool({"int": np.int64, "float": np.float32, "string": np.uint8}[member_type])
        self.present = Spool(np.uint8)
        self.members = _Offsets() if type_name != member_type else None
        self.strings = _Offsets() if member_type == "string" else None

    def spools(self) -> dict[str, Spool]:
        parts = ("values", "present", "members", "strings")
        return {f"{self.name}:{part}": spool for part in parts if (spool := getattr(self, part))}

    def append(self, column: Any) -> None:
        column = plain(column)
        self.present.append(np.asarray(column.is_valid()))
        if not self.members:
            self._append_values(column)
            return
        lengths, members = list_members(self.name, column)
        refuse_where(lengths > _MOST_LENGTH, f"{self.name} has over {_MOST_LENGTH} members")
        self.members.advance(lengths)
        try:
            self._append_values(plain(members))
        except RowError as error:
            error.row = int(np.searchsorted(lengths.cumsum(), error.row, "right"))
            raise

    def _append_values(self, column: Any) -> None:
        if self.strings:
            texts = as_bytes(self.name, column, _MOST_LENGTH)
            self.strings.advance(np.fromiter(map(len, texts), np.int64))
            self.values.append(np.frombuffer(b"".join(texts), np.uint8))
            return
        kind = kind_of(column.type)
        if kind == "time":
            seconds = pc.floor_temporal(column, unit="second").cast(pa.timestamp("s"))
            column = seconds.cast(pa.int64())
        elif kind in ("boolean", "empty"):
            column = column.cast(pa.int64())
        if self.kind == "float":
            self.values.append(to_float32(self.name, as_numbers(self.name, column)))
            return
        remedy = f"give its type with --attributes, as in {self.name}:float"
        self.values.append(whole_numbers(self.name, column, remedy))
