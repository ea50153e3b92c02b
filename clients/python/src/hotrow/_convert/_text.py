"""Delimited text that `load` refuses: cells of several lines, other encodings, folders of parts.

The first rows show the columns. What they leave open is asked for by a flag, and never guessed.
"""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from ._cells import cell_kind, column_kind, may_have_decimal_commas, parse_cells
from ._conversion import Options
from ._part import SAMPLE_ROWS, UNNAMED_INDEX, Kind, Part, Piece

_BLOCK_BYTES = 1 << 20  # No row may be longer.
_ENCLOSED = re.compile(r'"[^"]*"?|\[[^\]]*\]?')


def _delimiter(line: str, decimal: str | None) -> str:
    bare = _ENCLOSED.sub("_", line).strip("\r\n ")
    if "\t" in bare:
        return "\t"
    found = [each for each in (";|" if decimal == "comma" else ";|,") if each in bare]
    if len(found) > 1:
        raise ValueError(f"{' or '.join(map(repr, found))} may end a field: give --delimiter")
    return found[0] if found else " " if " " in bare else "\t"


def _is_header(cells: list[str], decimal: str | None) -> bool:
    kinds = {cell_kind(cell.strip(), decimal) for cell in cells}
    if kinds & {"float", "vector"}:
        return False
    if "integer" in kinds or "string" not in kinds or "" in cells[1:-1]:
        raise ValueError("the first line may be a header or a row: give --header-lines 1 or 0")
    return True


class TextPart(Part):
    format_name = "text"
    option_names = ("encoding", "delimiter", "decimal", "header_lines")

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        header, sample = self._read_start()
        names = [cell.strip() or str(number) for number, cell in enumerate(header, 1)]
        if self.lines_above and header[0].strip() in ("", "Unnamed: 0"):
            names[0] = UNNAMED_INDEX
            self.index = [UNNAMED_INDEX]
        columns = [[row[number].strip() for row in sample] for number in range(len(names))]
        self.name_columns(names, [column_kind(cells, options.decimal) for cells in columns])
        self.doubtful = {
            name
            for name, cells in zip(names, columns, strict=True)
            if self.kinds[name] == "vector" and may_have_decimal_commas(cells)
        }

    def _read_start(self) -> tuple[list[str], list[list[str]]]:
        """The header, whose cells are empty if there is none, and the first rows."""
        given, decimal = self.options.header_lines, self.options.decimal
        titles = max((given or 0) - 1, 0)
        csv.field_size_limit(_BLOCK_BYTES)
        with self.open_text() as file:
            lines = itertools.islice(file, titles, None)
            line = next(lines, "")
            self.delimiter = self.options.delimiter or _delimiter(line, decimal)
            reader = csv.reader(itertools.chain([line], lines), delimiter=self.delimiter)
            first = next(reader, None) or [""]
            has_header = _is_header(first, decimal) if given is None else given > 0
            self.lines_above = titles + reader.line_num if has_header else 0
            sample = [] if has_header else [first]
            for row in itertools.islice(reader, SAMPLE_ROWS):
                if len(row) < 2 and not "".join(row).strip():
                    continue
                if len(row) != len(first):
                    raise ValueError(
                        f"line {titles + reader.line_num} has {len(row)} fields, but line "
                        f"{titles + 1} has {len(first)}: mend it, or give --header-lines or "
                        "--delimiter"
                    )
                sample.append(row)
        return first if has_header else [""] * len(first), sample

    def pieces(self, wanted: Mapping[str, Kind]) -> Iterator[tuple[int, Piece]]:
        names, decimal = [name for name in wanted if name in self.kinds], self.options.decimal
        if not decimal and (doubtful := self.doubtful.intersection(names)):
            raise ValueError(
                f"the commas in {min(doubtful)} may begin fractions or separate values: give "
                "--decimal comma or --decimal point"
            )
        if set(self.kinds.values()) == {"empty"} and self._has_only_a_header():
            return
        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self.lines_above,
            column_names=list(self.kinds),
            encoding=self.options.encoding or "utf8",
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(self.kinds) > 1,  # In one column, it is a row without values.
            invalid_row_handler=lambda row: "skip" if row.text.isspace() else "error",
        )
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), include_columns=names
        )
        with self.open_bytes() as file:
            for batch in pa.csv.open_csv(file, reading, parsing, converting):
                yield len(batch), {n: parse_cells(n, batch[n], wanted[n], decimal) for n in names}

    def _has_only_a_header(self) -> bool:
        with self.open_text() as file:
            return all(line.isspace() for line in itertools.islice(file, self.lines_above, None))
