"""What every module of the package is: one that turns its inputs into a batch for its reader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from .. import errors
from .._client import Client
from .._types import Bounds
from . import _exchange, _operator
from ._plan import Batch, Plan, Read
from ._reader import Reader

Identity = tuple[int, ...]


def integers(tensor: Tensor, name: str) -> Tensor:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, not {tensor.dtype}")
    return tensor if tensor.dim() == 1 else tensor.reshape(-1)


def writes(tensor: Tensor) -> int:
    """Inference mode counts none."""
    return 0 if tensor.is_inference() else tensor._version


class _Ahead(dict[Identity, tuple[object, _exchange.Prefetch]]):
    """Prefetches by the identity of their inputs, which they keep. A copy of a module has none."""

    def __reduce__(self) -> tuple[type[_Ahead], tuple[()]]:
        return _Ahead, ()


class StandIn(torch.nn.Module):
    """A subclass gives `_reads` and `_batch`, and calls `_bind` once it is made.

    `to`, `cuda` and `half` move and cast `_like`, and with it the outputs.
    """

    _like: Tensor
    _reader: Reader

    def __init__(
        self,
        client: Client,
        device: Any,
        dtype: torch.dtype | None,
        attach: bool | None,
        bounds: Bounds,
    ) -> None:
        torch.nn.Module.__init__(self)  # not that of a further base, which would make a weight
        if not isinstance(attach, bool | None):
            raise TypeError(f"attach must be True, False or None, not {attach!r}")
        if bounds not in get_args(Bounds):
            raise ValueError(f"bounds must be error, warn or ignore, not {bounds!r}")
        self.client = client
        self._attach = attach
        self._bounds = bounds
        self._generations: Mapping[str, int] = {}  # of the tables, while they are pinned
        self._ahead = _Ahead()
        like = torch.zeros(1, device=device, dtype=dtype)
        if like.is_meta:
            like = torch.zeros_like(like, device="cpu")
        self.register_buffer("_like", like, persistent=False)

    @property
    def attached(self) -> bool:
        """Whether the module reads the rows itself. If it has yet to try, it tries now."""
        try:
            return self._reader.gatherer(self._like.device) is not None
        except errors.Error:
            return False

    def _insist(self) -> None:
        """With `attach=True`, attaches now, or raises."""
        if self._attach:
            self._reader.gatherer(self._like.device)

    def _reads(self) -> Sequence[Read]:
        raise NotImplementedError

    def _batch(self, *inputs: Any) -> Batch:
        raise NotImplementedError

    def _bind(self) -> None:
        plan = Plan(tuple(self._reads()), self._bounds, self._attach)
        self._reader = Reader(self.client, plan, self._like.device)
        self._pin(self._generations)

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        """PyTorch moves a module through this."""
        super()._apply(*arguments, **keywords)
        self._reader.move(self._like.device)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("client", "table", "mode") and "_reader" in vars(self):
            self._bind()

    def _table_names(self) -> list[str]:
        return [read.table for read in self._reads()]

    def _pin(self, generations: Mapping[str, int]) -> None:
        self._generations = generations
        self._reader.pin(generations)
        self._ahead.clear()

    def _identify(self, inputs: tuple[Any, ...]) -> Identity:
        """Changes with a write to one of the tensors."""
        return tuple(n for each in inputs if each is not None for n in (id(each), writes(each)))

    def _prefetch(self, inputs: tuple[Any, ...]) -> Identity:
        identity = self._identify(inputs)
        if started := self._reader.prefetch(self._batch(*inputs), self._like):
            self._ahead[identity] = inputs, started
        return identity

    def _look_up(self, *inputs: Any) -> Any:
        if not torch.compiler.is_compiling():
            return self._look_up_now(*inputs)
        if _operator.AVAILABLE:
            return _operator.record(self._reader, self._batch(*inputs), self._like)
        return torch.compiler.disable(self._look_up_now)(*inputs)

    def _look_up_now(self, *inputs: Any) -> Tensor:
        """It goes past PyTorch's dispatcher, which saves time, unless something watches that."""
        like = self._buffers["_like"]
        if torch._C._is_tracing():
            raise RuntimeError("a lookup in hotrowd cannot be traced: use torch.export")
        if type(like) is not Tensor or (_operator.AVAILABLE and _dispatch_modes()):
            return _operator.record(self._reader, self._batch(*inputs), like)
        if self._ahead and (ahead := self._ahead.pop(self._identify(inputs), None)):
            return self._reader.finish(ahead[1], like)
        return self._reader.look_up(self._batch(*inputs), like)


_dispatch_modes = torch._C._len_torch_dispatch_stack
