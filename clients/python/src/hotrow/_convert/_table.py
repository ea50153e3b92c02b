"""Makes one table of the parts of any format of columns.

The parts' columns are joined by name, and given their roles. Then each piece of each part is read
once: its rows go to the target, and its ids and attributes wait in spools until the rows are whole.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._arrays import read_ids, read_keys, read_values, to_float32
from ._attributes import Attribute, can_be_attribute, parse_attributes
from ._cells import column_kind, parse_cells
from ._columns import choose_roles, refuse_ids_among_values
from ._conversion import Conversion, Options, RowError, listing
from ._folder import blaming, find_parts, partitions
from ._part import SAMPLE_ROWS, UNNAMED_INDEX, Kind, Part, Piece, wider
from ._safetensors import Spool


def _join_kinds(source: Path, parts: list[Part]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    folders: dict[str, list[str]] = {}
    for part in parts:
        for name in *part.kinds, *part.ranges:
            kinds[name] = wider(kinds.get(name, "empty"), part.kinds.get(name, "integer"))
        for name, value in partitions(source, part).items():
            folders.setdefault(name, []).append(value or "")
    if set(kinds.values()) <= {"empty"}:
        raise ValueError(f"{source} has no rows")
    if _numbers_the_rows(UNNAMED_INDEX, parts):
        del kinds[UNNAMED_INDEX]
    return {name: column_kind(values, None) for name, values in folders.items()} | kinds


def _numbers_the_rows(name: str, parts: list[Part]) -> bool:
    """Whether a data frame's index counts from 0, in each part or through all of them."""
    rows = 0
    for part in parts:
        index = part.ranges.get(name)
        starts = (0, rows) if name == UNNAMED_INDEX else (rows,)
        if index is None or (index and (index.start not in starts or index.step != 1)):
            return False
        rows += len(index)
    return True


class _Table:
    def __init__(self, source: Path, options: Options) -> None:
        self.source = source
        self.parts, others = find_parts(source, options)
        self.kinds = _join_kinds(source, self.parts)
        self.wanted: dict[str, Kind] = {}  # what each column is read as
        self.spools: dict[str, Spool] = {}
        self.notes = [f"files left out: {listing(others)}"] if others else []
        self.dims: dict[str, int] = {}
        self.dtype: np.dtype[Any] | None = None
        self.sample: list[NDArray[Any]] = []  # the first rows, before they are rounded

        named = options.attributes or []
        take_all = named == ["all"] and "all" not in self.kinds
        types = {} if take_all else parse_attributes(named, self.kinds)
        index = {name for part in self.parts for name in part.index}
        roles = choose_roles(self.kinds, index, types, options)
        if not (roles.ids or options.id_column) and partitions(source, self.parts[0]):
            raise ValueError(
                f"{source} has no ids, and partitioning has changed the order of its rows: give "
                "--id-column, or --id-column none to number them as they lie"
            )
        told = options.columns or options.skip_columns or options.id_column
        self.may_hide_ids = not told and roles.ids in (None, UNNAMED_INDEX)
        self._take_values(roles.values)
        self._take_ids(roles.ids, as_strings=bool(options.keys))
        if take_all:
            rest = [name for name in roles.unused if can_be_attribute(name, self.kinds[name])]
            types = parse_attributes(rest, self.kinds)
        self._take_attributes(types)

    def _want(self, name: str, kind: Kind) -> None:
        if name in self.wanted:
            raise ValueError(f"the column {name} is given twice")
        self.wanted[name] = kind

    def _take_values(self, names: list[str]) -> None:
        self.values = names
        for name in names:
            self._want(name, "vector" if self.kinds[name] in ("vector", "integers") else "float")
        self.notes.append(f"values: {listing(names)}")

    def _take_ids(self, name: str | None, as_strings: bool) -> None:
        self.ids = name
        if not name:
            if as_strings:
                raise ValueError("--keys string needs an --id-column")
            self.notes.append("ids: none, so the rows are numbered from 0")
        elif as_strings or self.kinds[name] == "string":
            self._want(name, "string")
            self.spools["keys"] = Spool(np.uint8)
            self.notes.append(f"string keys: {name}")
        else:
            self._want(name, "integer")
            if not _numbers_the_rows(name, self.parts):
                self.spools["ids"] = Spool(np.int64)
            self.notes.append(f"ids: {name}")

    def _take_attributes(self, types: dict[str, str]) -> None:
        self.attributes = [Attribute(name, type_name) for name, type_name in types.items()]
        for attribute in self.attributes:
            self._want(attribute.name, attribute.kind)
            self.spools |= attribute.spools()
        self.metadata = {"hotrow_format": "1"}  # A snapshot, all of which `load` takes unasked.
        if types:
            self.metadata["attributes"] = ",".join(map(":".join, types.items()))
            self.notes.append(f"attributes: {self.metadata['attributes']}")

    def _complete(self, part: Part, piece: Piece, start: int, count: int) -> Piece:
        """Adds the columns that lie in the part's metadata or path. Any other is empty."""
        folders = partitions(self.source, part)
        for name, kind in self.wanted.items():
            if name in part.ranges:
                piece[name] = pa.array(part.ranges[name][start : start + count], pa.int64())
            elif name in folders:
                cells = pa.array([folders[name]] * count, pa.string())
                piece[name] = parse_cells(name, cells, kind, None)
            elif name not in piece:
                piece[name] = pa.nulls(count)
        return piece

    def _rows(self, piece: Mapping[str, Any]) -> NDArray[Any]:
        """Narrow types stay, since they decide the row type. `load` would round the others too."""
        columns = [read_values(name, piece[name], self.dims.get(name)) for name in self.values]
        self.dims = {name: each.shape[1] for name, each in zip(self.values, columns, strict=True)}
        rows = columns[0] if len(columns) == 1 else np.hstack(columns)
        self.sample.extend(row.copy() for row in rows[: SAMPLE_ROWS - len(self.sample)])
        if self.dtype is None:
            self.dtype = rows.dtype if rows.itemsize <= 2 else np.dtype(np.float32)
        if self.dtype == np.float32:
            return to_float32(listing(self.values), rows)
        if not np.can_cast(rows.dtype, self.dtype):
            raise ValueError(f"its values are {rows.dtype}, but the first part's are {self.dtype}")
        return rows.astype(self.dtype, copy=False)

    def _spool(self, piece: Mapping[str, Any]) -> None:
        for tensor, read in ("ids", read_ids), ("keys", read_keys):
            if self.ids and tensor in self.spools:
                self.spools[tensor].append(read(self.ids, piece[self.ids]))
        for attribute in self.attributes:
            attribute.append(piece[attribute.name])

    def _read_part(self, part: Part) -> Iterator[NDArray[Any]]:
        start = 0
        try:
            for count, piece in part.pieces(self.wanted):
                if count:
                    piece = self._complete(part, piece, start, count)
                    yield self._rows(piece)
                    self._spool(piece)
                    start += count
        except RowError as error:
            remedy = error.remedy and f"; {error.remedy}"
            raise ValueError(f"{error} in row {start + error.row}{remedy}") from None
        for name, index in part.ranges.items():
            if name in self.wanted and len(index) != start:
                raise ValueError(
                    f"it has {start} rows, but its index {name} has {len(index)} ids: write it "
                    "with index=True, or give --id-column none"
                )

    def read(self) -> Iterator[NDArray[Any]]:
        for part in self.parts:
            with blaming(part.path):
                yield from self._read_part(part)
        if self.dtype is None:
            raise ValueError(f"{self.source} has no rows")
        if self.may_hide_ids and len(self.values) > 1:
            refuse_ids_among_values(dict(zip(self.values, np.transpose(self.sample), strict=True)))
        seen = self.kinds | {name: None for part in self.parts for name in part.kinds}
        if left := [name for name in seen if name not in self.wanted]:
            self.notes.append(
                f"columns left out (see --id-column and --attributes): {listing(left)}"
            )


def read_table(source: Path, options: Options) -> Conversion:
    table = _Table(source, options)
    return Conversion({"rows": table.read(), **table.spools}, table.metadata, table.notes)
