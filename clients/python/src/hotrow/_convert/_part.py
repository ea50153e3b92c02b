"""One file of columns, as each such format presents it."""

import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import pyarrow as pa

from ._conversion import Options

# What a column holds. An "empty" one has shown no value.
Scalar = Literal["float", "integer", "decimal", "string", "boolean", "time"]
Kind = Scalar | Literal["vector", "integers", "strings", "empty", "other"]
Piece = dict[str, Any]  # an Arrow array for each column

UNNAMED_INDEX = "__index_level_0__"  # pandas's name for it
SAMPLE_ROWS = 128  # show the kinds of a format that declares none

_LISTS: dict[Kind, Kind] = {
    "float": "vector",
    "decimal": "vector",
    "integer": "integers",
    "string": "strings",
    "empty": "empty",
}


class Part:
    """Making one reads only the start of its file, and leaves nothing open."""

    format_name: ClassVar[str]
    option_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self.options = options
        self.kinds: dict[str, Kind] = {}
        self.index: list[str] = []  # the columns of a data frame's index
        self.ranges: dict[str, range] = {}  # an index that pandas keeps in the metadata alone

    def pieces(self, wanted: Mapping[str, Kind]) -> Iterator[tuple[int, Piece]]:
        """The number of rows in each piece, and those of the wanted columns that the file has."""
        raise NotImplementedError

    def open_bytes(self) -> Any:
        """Decompressed, as the file's name says."""
        return pa.input_stream(str(self.path), compression="detect")

    def open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open_bytes(), self.options.encoding or "utf-8-sig", newline="")

    def name_columns(self, names: list[str], kinds: list[Kind]) -> None:
        self.kinds = dict(zip(names, kinds, strict=True))
        if len(self.kinds) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"two columns are named {twice!r}")

    def take_schema(self, schema: Any) -> None:
        self.name_columns(schema.names, [kind_of(each) for each in schema.types])
        try:
            self._take_index(json.loads((schema.metadata or {}).get(b"pandas", "{}")))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"its pandas metadata is damaged ({error!r})") from None

    def _take_index(self, pandas: Any) -> None:
        for level in pandas.get("index_columns", []):
            if isinstance(level, str):
                self.index.append(level)
                continue
            name = UNNAMED_INDEX if level["name"] is None else str(level["name"])
            if name not in self.kinds:
                self.index.append(name)
                self.ranges[name] = range(level["start"], level["stop"], level["step"])


def wider(first: Kind, second: Kind) -> Kind:
    """The kind of a column that has shown both. Where they clash, reading will tell the row."""
    widens = (first, second) in (("integer", "float"), ("integers", "vector"))
    return second if widens or first == "empty" else first


def is_spark_vector(column_type: Any) -> bool:
    """Spark's JSON leaves `size` and `indices` out of a dense one."""
    names = {field.name for field in column_type} if pa.types.is_struct(column_type) else set()
    return {"type", "values"} <= names <= {"type", "size", "indices", "values"}


def kind_of(column_type: Any) -> Kind:
    if isinstance(column_type, pa.BaseExtensionType):
        return kind_of(column_type.storage_type)
    if pa.types.is_dictionary(column_type):
        return kind_of(column_type.value_type)
    if is_spark_vector(column_type):
        return "vector"
    if hasattr(column_type, "value_field"):
        return _LISTS.get(kind_of(column_type.value_type), "other")
    if str(column_type) in ("string", "large_string", "string_view"):
        return "string"
    tests: dict[Kind, Any] = {
        "float": pa.types.is_floating,
        "integer": pa.types.is_integer,
        "decimal": pa.types.is_decimal,
        "boolean": pa.types.is_boolean,
        "time": lambda each: pa.types.is_timestamp(each) or pa.types.is_date(each),
        "empty": pa.types.is_null,
    }
    return next((kind for kind, test in tests.items() if test(column_type)), "other")
