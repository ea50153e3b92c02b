"""What a cell of text holds: a number, or a vector as Python, NumPy and databases print one."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ._conversion import RowError
from ._part import Kind

_NUMBER = r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf|infinity)"
_WHOLE = re.compile(r"[-+]?\d+(?:[.,]0*)?|[-+]?\d[.,]\d+e\+\d{1,3}", re.IGNORECASE)
_SCALAR = re.compile(_NUMBER, re.IGNORECASE)
# Only the start, so that a damaged vector is an error in its row, and no column of strings.
_VECTOR = re.compile(
    rf"(?:\w+\()?[\[({{]\s*(?:[\[(\])}}]|np\.|{_NUMBER})|{_NUMBER}[\s,;|]+{_NUMBER}(?:[\s,;|]|$)",
    re.IGNORECASE,
)
_WRAPPINGS = [
    r"np\.\w+\(([^()]*)\)",  # each value of a list, since NumPy 2
    r"(?s)^\w+\((\[.*\])(?:,\s*\w+=[^\[\]]*)?\)$",  # array([...], dtype=float32)
    r"(?s)^\[(\[[^\[\]]*\])\]$",  # a batch of one
    r"(?s)^(?:\[(.*)\]|\((.*)\)|\{(.*)\})$",
]


def _whole(cell: str) -> int | None:
    """None for 1.2E+11 too, whose last digits a spreadsheet has dropped."""
    if not _WHOLE.fullmatch(cell):
        return None
    number = Decimal(cell.replace(",", "."))
    exact = number == number.to_integral_value() and int(number.as_tuple().exponent) <= 0
    return int(number) if exact else None


def cell_kind(cell: str, decimal: str | None) -> Kind:
    if not cell:
        return "empty"
    if _SCALAR.fullmatch(cell) and ("," not in cell or decimal == "comma"):
        return "float" if _whole(cell) is None else "integer"
    if cell[0] + cell[-1] == "()" and _SCALAR.fullmatch(cell[1:-1]):
        return "float"  # An accountant's negative number, which is then refused.
    return "vector" if _VECTOR.match(cell) or _SCALAR.fullmatch(cell) else "string"


def column_kind(cells: list[str], decimal: str | None) -> Kind:
    """That of most cells, so that a stray word among numbers is an error in its row."""
    kinds = [cell_kind(cell, decimal) for cell in cells if cell]
    if not kinds:
        return "empty"
    if 2 * kinds.count("string") > len(kinds):
        return "string"
    if 2 * kinds.count("vector") >= len(kinds):
        return "vector"
    return "float" if {"float", "vector"} & set(kinds) else "integer"


def may_have_decimal_commas(cells: list[str]) -> bool:
    return not any("." in cell for cell in cells) and any(re.search(r"\d,\d", c) for c in cells)


def _floats(name: str, cells: Any, decimal: str | None, row_of: Callable[[int], int]) -> Any:
    if decimal == "comma":  # A point would then separate thousands.
        spelt = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    else:
        spelt = cells
    try:
        return spelt.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = enumerate(spelt.to_pylist())
        at = next(n for n, text in texts if text is not None and not _is_float(text))
    text = cells[at].as_py()
    remedy = "the vector was shortened as it was printed, and is lost" if "..." in text else ""
    raise RowError(f"{name} has {text[:40]!r}, which is no number,", row_of(at), remedy)


def _is_float(text: str) -> bool:
    try:
        pa.scalar(text).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _vectors(name: str, cells: Any, decimal: str | None) -> Any:
    for wrapping in _WRAPPINGS:
        groups = "".join(rf"\{n + 1}" for n in range(re.compile(wrapping).groups))
        cells = pc.replace_substring_regex(cells, wrapping, groups)
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, pa.string()), cells)
    separators = [";", "|", ", " if decimal == "comma" else ","]
    separator = next((s for s in separators if pc.any(pc.match_substring(cells, s)).as_py()), None)
    lists = pc.split_pattern(cells, separator) if separator else pc.utf8_split_whitespace(cells)

    def row_of(value: int) -> int:
        return int(pc.list_parent_indices(lists)[value].as_py())

    values = _floats(name, pc.utf8_trim_whitespace(lists.values), decimal, row_of)
    return pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())


def _integers(name: str, cells: Any) -> Any:
    """Those of 2^63 and more keep their bits, as in a column of uint64."""
    numbers: list[int | None] = []
    for row, cell in enumerate(cells.to_pylist()):
        number = None if cell is None else _whole(cell)
        if cell is not None and (number is None or not -(1 << 63) <= number < 1 << 64):
            what = f"{name} has {cell[:40]!r}, which is no exact 64-bit integer,"
            raise RowError(what, row, "see --keys for ids, and --attributes for other columns")
        numbers.append(number)
    unsigned = any(number is not None and number >= 1 << 63 for number in numbers)
    return pa.array(numbers, pa.uint64() if unsigned else pa.int64())


def parse_cells(name: str, cells: Any, kind: Kind, decimal: str | None) -> Any:
    """An Arrow array of that kind from one of strings. An empty cell is null."""
    if kind != "string":
        cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, pa.string()), cells)
    if kind in ("vector", "integers"):
        return _vectors(name, cells, decimal)
    if kind == "float":
        return _floats(name, cells, decimal, lambda row: row)
    return _integers(name, cells) if kind == "integer" else cells
