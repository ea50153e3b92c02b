"""A tensor that stands for a table, and has none of its rows until something needs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..._types import Feature
from .._weights import read_table

CHANGE_REMEDY = (
    "call hotrow.torch.restore(model) first, and afterwards offload(model, client, replace=True)"
)

_DESCRIPTIONS = {
    *("shape", "dtype", "device", "layout", "ndim", "itemsize", "nbytes", "names"),
    *("requires_grad", "grad", "grad_fn", "is_leaf", "_version", "_base"),
    *("is_cpu", "is_cuda", "is_meta", "is_nested", "is_sparse", "is_quantized"),
    *("size", "dim", "numel", "nelement", "element_size", "stride", "storage_offset", "__len__"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_inference", "get_device"),
    "__hash__",
}
_SAME_TENSOR = {"data", "detach", "requires_grad_"}
# Functions that take only the dtype and the device of the argument at this position.
_TEMPLATES = {"to": 1, "type_as": 1} | {
    f"new_{values}": 0 for values in ("empty", "zeros", "ones", "full", "tensor")
}


def _name(function: Any) -> str:
    is_property = function.__name__ in ("__get__", "__set__")
    return str(getattr(function.__self__, "__name__", "") if is_property else function.__name__)


class TableWeight(Tensor):  # type: ignore[misc]
    """Its description is free, and an index reads those rows. Anything else reads them all.

    `module` is the stand-in. With `keep` the rows are read once, so that their address holds
    while a checkpoint is written.
    """

    _module: Any
    _keep: bool
    _kept: Tensor | None

    @staticmethod
    def __new__(cls: type[TableWeight], module: Any, keep: bool = False) -> TableWeight:
        like, shape = module._like, (module.num_embeddings, module.embedding_dim)
        with torch.inference_mode(False):
            weight: TableWeight = Tensor._make_wrapper_subclass(
                cls, shape, dtype=like.dtype, device=like.device
            )
        weight._module, weight._keep, weight._kept = module, keep, None
        return weight

    def __repr__(self) -> str:
        return f"<the weight in table {self._module.table!r}, {self.shape[0]} x {self.shape[1]}>"

    def stands_for(self, module: Any) -> bool:
        def described(each: Any) -> tuple[Any, ...]:
            return each.table, each.client, each.num_embeddings, each._like.dtype, each._like.device

        return described(self._module) == described(module)

    def _generation(self) -> int | None:
        pins: dict[str, int] = self._module._generations
        return pins.get(self._module.table)

    def whole(self) -> Tensor:
        if self._kept is not None:
            return self._kept
        module = self._module
        with torch.inference_mode(False):  # which counts no writes
            rows = torch.empty(self.shape, dtype=self.dtype, device=self.device)
            for start, piece in read_table(module.client, module.table, module, self._generation()):
                rows[start : start + len(piece)] = piece
        self._kept = rows if self._keep else None
        return rows

    def _ids(self, index: Any) -> Tensor | None:
        """None for an index that does more than pick rows."""
        if type(index) is int:
            return torch.tensor(range(len(self))[index])
        if isinstance(index, slice):
            return torch.arange(*index.indices(len(self))) if range(len(self))[index] else None
        if type(index) is not Tensor or index.dtype not in (torch.int32, torch.int64):
            return None
        if ((index < -len(self)) | (index >= len(self))).any():
            raise IndexError(f"an index is out of range for {len(self)} rows")
        return index % len(self)

    def _rows(self, ids: Tensor) -> Tensor:
        feature = Feature(self._module.table, ids.cpu().flatten(), if_generation=self._generation())
        rows = torch.from_numpy(self._module.client.lookup(feature).outputs[0])
        return rows.view(*ids.shape, self.shape[1]).to(self.device, self.dtype, copy=True)

    @classmethod
    def _run_on_rows(cls, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        read: dict[TableWeight, tuple[Tensor, int]] = {}

        def rows_of(weight: TableWeight) -> Tensor:
            rows = weight.whole()
            read[weight] = rows, rows._version
            return rows

        args, kwargs = tree_map_only(cls, rows_of, (args, kwargs))
        result = function(*args, **kwargs)
        for weight, (rows, version) in read.items():
            if rows._version != version:
                weight._kept = None
                raise weight._refusal()
        return result

    def _refusal(self) -> RuntimeError:
        return RuntimeError(
            f'this weight lies in table "{self._module.table}": change it with client.update, or '
            + CHANGE_REMEDY
        )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, args, kwargs = _name(function), list(args), kwargs or {}
        at = _TEMPLATES.get(name, len(args))
        if at < len(args) and isinstance(args[at], cls):
            args[at] = torch.empty(0, dtype=args[at].dtype, device=args[at].device)
        if args and isinstance(weight := args[0], cls):
            if name in _DESCRIPTIONS:
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*args, **kwargs)
            if function.__name__ == "__set__":
                raise weight._refusal()
            if name in _SAME_TENSOR:
                return weight
            picks = name == "__getitem__" and weight._kept is None
            if picks and (ids := weight._ids(args[1])) is not None:
                return weight._rows(ids)
        return cls._run_on_rows(function, args, kwargs)

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Reached only by code that goes past Python's functions."""
        return cls._run_on_rows(function, args, kwargs or {})
