"""What `client.attach` gives: a client's `rows` and `lookup`, with no request."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import errors
from .._base import BaseClient
from .._buffers import DTYPE_NAMES, DTYPES
from .._transfer import as_array
from .._types import Bounds, Feature, Jagged, Lookup, OutputType
from . import library
from .view import View, encode_name

T = TypeVar("T")

_NUMBERS = {dtype: library.DTYPES[name] for dtype, name in DTYPE_NAMES.items()}
_OUTPUT_TYPES = {name: library.DTYPES[name] for name in ("float32", "float16", "bfloat16")}
_IDS = np.dtype(np.int64), np.dtype(np.int32)


def _choose(choices: Mapping[Any, int], value: object, name: str) -> int:
    if value not in choices:
        known = ", ".join(each for each in choices if each)
        raise errors.BadRequest(f"{name} is {value!r}, but must be one of {known}")
    return choices[value]


def _count(value: int | None, name: str, least: int) -> int:
    """libhotrow takes 0 for a number that is left out, and ctypes would cut a large one short."""
    if value is not None and not least <= value < 1 << 63:
        raise errors.BadRequest(f"{name} is {value}, but must be from {least} to 2^63 - 1")
    return value or 0


def _address(array: NDArray[Any]) -> int:
    """The first way takes a third of the time, but no array that is empty or read-only."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data


class _Gather:
    """The arguments of a lookup, and the arrays that they point into."""

    def __init__(self, features: Sequence[Feature], jagged: Jagged | None) -> None:
        self.inputs: list[NDArray[Any]] = []
        self.tables: list[str] = []
        self.features = (library.Feature * len(features))(*map(self._feature, features))
        self.outputs = (library.Output * len(features))()
        self.gathered = (library.Gathered * len(features))()
        self.args = library.GatherArgs(
            self.features, len(features), outputs=self.outputs, gathered=self.gathered
        )
        if jagged:
            self.args.jagged = ctypes.pointer(
                library.Jagged(
                    self._tensor(jagged.ids),
                    self._tensor(jagged.lengths),
                    self._tensor(jagged.weights, real=True),
                    _count(jagged.parts, "jagged.parts", 1),
                )
            )

    def _tensor(self, value: Any, real: bool = False) -> library.Tensor:
        if value is None:
            return library.Tensor()
        array = np.require(as_array(value, real), requirements=("C", "A"))
        if array.ndim != 1:
            raise errors.BadRequest(f"a feature's tensors have one dimension, not {array.ndim}")
        self.inputs.append(array)
        return library.Tensor(_NUMBERS[array.dtype], 1, len(array), 0, _address(array))

    def _feature(self, feature: Feature) -> library.Feature:
        if not isinstance(feature, Feature):
            raise TypeError(
                f"features must be hotrow.Feature objects, not {type(feature).__name__}"
            )
        if feature.out is not None:
            raise errors.BadRequest("an attached lookup makes its own outputs, and takes no out")
        self.tables.append(feature.table)
        return library.Feature(
            encode_name(feature.table),
            _count(feature.if_generation, "if_generation", 1),
            self._tensor(feature.ids),
            self._tensor(feature.offsets),
            self._tensor(feature.lengths),
            self._tensor(feature.weights, real=True),
            _choose(library.POOLS, feature.pool, "pool"),
            feature.tile,
            has_part=feature.part is not None,
            part=_count(feature.part, "part", 0),
        )

    def _rows(self, feature: library.Feature) -> int:
        if self.args.batch:
            return int(self.args.batch)
        if self.args.jagged:
            jagged = self.args.jagged.contents
            return int(jagged.lengths.rows // (jagged.parts or len(self.features)))
        if feature.offsets.rank:
            return max(int(feature.offsets.rows) - 1, 0)
        return int((feature.lengths if feature.lengths.rank else feature.ids).rows)

    def run(self, view: View, dims: Mapping[str, int], dtype: OutputType) -> list[NDArray[Any]]:
        pairs = zip(self.features, self.tables, strict=True)
        shapes = [(self._rows(feature), dims.get(table, 0)) for feature, table in pairs]
        if self.args.concat and shapes:
            shapes = [(shapes[0][0], sum(columns for _, columns in shapes))]
        try:
            arrays = [np.empty(shape, DTYPES[dtype]) for shape in shapes]
        except (MemoryError, ValueError) as error:
            raise errors.TooLarge(f"the outputs are too large: {error}") from None
        for position, array in enumerate(arrays):
            self.outputs[position] = library.Output(_address(array), *array.shape)
        view.gather(ctypes.addressof(self.args))
        return arrays


class _Rows(threading.local):
    """The arguments of `rows`, which each thread makes once, since that is most of its cost."""

    def __init__(self) -> None:
        feature, output = library.Feature(ids=library.Tensor(rank=1)), library.Output()
        args = library.GatherArgs(ctypes.pointer(feature), 1, outputs=ctypes.pointer(output))
        self.parts = feature, feature.ids, output, args, ctypes.addressof(args)


class Attached:
    """Tables that this process reads itself. Threads may share it. It may be forked or pickled."""

    def __init__(self, client: BaseClient, tables: Sequence[str]) -> None:
        for table in tables:
            encode_name(table)
        if temporary := [table for table in tables if table in client._temporaries]:
            raise errors.NotAttachable(f'table "{temporary[0]}" is temporary')
        self._client = client
        self._view: View | None = View(client, tables)
        self._dims = self._view.dims()
        self._rows = _Rows()

    def __reduce__(self) -> tuple[Any, ...]:
        return Attached, (self._client, self._open_view().tables)

    def _open_view(self) -> View:
        if view := self._view:
            return view
        raise errors.Disconnected("the attached tables have been closed")

    def close(self) -> None:
        """Lets the tables go, once the lookups under way have ended."""
        self._view = None

    def __enter__(self) -> Attached:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _sized(self, attempt: Callable[[View, Mapping[str, int]], T]) -> T:
        """The dims that size the outputs are remembered, and a swap may have changed them."""
        view, dims = self._open_view(), self._dims
        while True:
            try:
                return attempt(view, dims)
            except errors.Conflict:
                if (current := view.dims()) == dims:
                    raise
                self._dims = dims = current

    def lookup(
        self,
        features: Feature | Sequence[Feature],
        *,
        jagged: Jagged | None = None,
        dtype: OutputType = "float32",
        bounds: Bounds | None = None,
        batch: int | None = None,
        concat: bool = False,
    ) -> Lookup:
        """Looks up features together."""
        gather = _Gather((features,) if isinstance(features, Feature) else features, jagged)
        gather.args.dtype = _choose(_OUTPUT_TYPES, dtype, "dtype")
        gather.args.bounds = _choose(library.BOUNDS, bounds, "bounds")
        gather.args.batch = _count(batch, "batch", 0)
        gather.args.concat = concat
        outputs = self._sized(lambda view, dims: gather.run(view, dims, dtype))
        return Lookup(
            outputs,
            [each.version for each in gather.gathered],
            [each.invalid for each in gather.gathered],
            [each.missing for each in gather.gathered],
        )

    def rows(self, table: str, ids: ArrayLike, *, dtype: OutputType = "float32") -> NDArray[Any]:
        """The rows of `ids`, which may have any shape."""
        if type(ids) is np.ndarray and ids.dtype in _IDS and ids.flags.carray:
            array, shape = ids, ids.shape
        else:
            array = np.require(as_array(ids, real=False), requirements=("C", "A"))
            shape = array.shape if array.size != 1 else np.shape(ids)
        feature, wire, output, args, address = self._rows.parts
        feature.table = encode_name(table)
        args.dtype = _choose(_OUTPUT_TYPES, dtype, "dtype")
        wire.dtype, wire.data = _NUMBERS[array.dtype], _address(array)
        wire.rows = output.rows = array.size

        def attempt(view: View, dims: Mapping[str, int]) -> NDArray[Any]:
            output.columns = columns = dims.get(table, 0)
            rows = np.empty((*shape, columns), DTYPES[dtype])
            output.data = _address(rows)
            view.gather(address)
            return rows

        return self._sized(attempt)
