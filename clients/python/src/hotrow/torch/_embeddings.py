"""Modules that stand in for PyTorch's, with their table in the daemon."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor

from .._client import Client
from .._types import Bounds
from ._plan import Batch, Read
from ._stand_in import StandIn, integers
from ._upload import upload_tables
from ._weights import check_shape

Rows = TypeVar("Rows", bound="Embedding")
Bags = TypeVar("Bags", bound="EmbeddingBag")


def _packed(tensor: Tensor) -> Tensor:
    """The values of a nested tensor, or any other as it is."""
    return tensor.values() if tensor.is_nested else tensor


def _shape(weight: Tensor) -> tuple[int, int]:
    if weight.dim() != 2:
        raise ValueError(f"the weight must be 2-D, not {weight.dim()}-D")
    return weight.shape[0], weight.shape[1]


class _Table(StandIn):
    def __init__(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        *,
        max_norm: float | None,
        norm_type: float,
        weight: Tensor | None,
        device: Any,
        dtype: torch.dtype | None,
        client: Client,
        table: str,
        attach: bool | None,
        bounds: Bounds,
    ) -> None:
        if weight is not None:  # As in PyTorch, it overrules both arguments.
            device, dtype = weight.device, weight.dtype
        super().__init__(client, device, dtype, attach, bounds)
        self.table = table
        self.num_embeddings, self.embedding_dim = shape
        if max_norm is not None and (weight is None or weight.is_meta):
            raise ValueError("max_norm is applied once, as a weight is uploaded, and there is none")
        if padding_idx is not None and not -shape[0] <= padding_idx < shape[0]:
            raise ValueError(f"padding_idx is {padding_idx}, but there are {shape[0]} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % shape[0]
        if weight is not None:
            self._store(weight, max_norm, norm_type)

    def _store(self, weight: Tensor, max_norm: float | None, norm_type: float) -> None:
        shape = self.num_embeddings, self.embedding_dim
        if _shape(weight) != shape:
            raise ValueError(f"the weight's shape is {_shape(weight)}, but the module's is {shape}")
        if not weight.is_floating_point():
            raise TypeError(f"the weight must hold floats, not {weight.dtype}")
        source = torch.nn.Embedding(
            *shape, max_norm=max_norm, norm_type=norm_type, _weight=weight.detach(), _freeze=True
        )
        if weight.is_meta:
            check_shape(self.table, self.client.tables().get(self.table), source)
        else:
            upload_tables(self.client, {self.table: source}, {})

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, table={self.table!r}"


class Embedding(_Table):
    """`torch.nn.Embedding` for inference, on the daemon's `table`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        client: Client,
        table: str,
        attach: bool | None = None,
        bounds: Bounds = "error",
    ) -> None:
        super().__init__(
            (num_embeddings, embedding_dim),
            padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            weight=_weight,
            device=device,
            dtype=dtype,
            client=client,
            table=table,
            attach=attach,
            bounds=bounds,
        )
        self._bind()

    @classmethod
    def from_pretrained(
        cls: type[Rows],
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        client: Client,
        table: str,
        attach: bool | None = None,
        bounds: Bounds = "error",
    ) -> Rows:
        """Uploads `embeddings` as `table`. One that is there already must hold the same rows."""
        return cls(
            *_shape(embeddings),
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            _weight=embeddings,
            client=client,
            table=table,
            attach=attach,
            bounds=bounds,
        )

    def _reads(self) -> list[Read]:
        return [Read(self.table, int(self.embedding_dim))]

    def _batch(self, input: Tensor) -> Batch:  # type: ignore[override]
        return Batch(integers(_packed(input), "input"))

    def forward(self, input: Tensor) -> Tensor:
        rows: Tensor = self._look_up(input)
        rows = rows.view(*_packed(input).shape, self.embedding_dim)
        if not input.is_nested:
            return rows
        nested: Any = input
        return torch.nested.nested_tensor_from_jagged(rows, nested.offsets(), nested.lengths())


class EmbeddingBag(_Table):
    """`torch.nn.EmbeddingBag` for inference, on the daemon's `table`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        client: Client,
        table: str,
        attach: bool | None = None,
        bounds: Bounds = "error",
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be sum, mean or max, not {mode!r}")
        super().__init__(
            (num_embeddings, embedding_dim),
            padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            weight=_weight,
            device=device,
            dtype=dtype,
            client=client,
            table=table,
            attach=attach,
            bounds=bounds,
        )
        self.mode = mode
        self.include_last_offset = include_last_offset
        self._bind()

    @classmethod
    def from_pretrained(
        cls: type[Bags],
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        *,
        client: Client,
        table: str,
        attach: bool | None = None,
        bounds: Bounds = "error",
    ) -> Bags:
        """Uploads `embeddings` as `table`. One that is there already must hold the same rows."""
        return cls(
            *_shape(embeddings),
            max_norm=max_norm,
            norm_type=norm_type,
            mode=mode,
            _weight=embeddings,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
            client=client,
            table=table,
            attach=attach,
            bounds=bounds,
        )

    def _whole_offsets(self, input: Tensor, offsets: Tensor | None) -> Tensor:
        if input.dim() == 2 and offsets is None:
            if input.is_nested:
                return input.offsets()  # type: ignore[attr-defined, no-any-return]
            return torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
        if input.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise ValueError("input must be 2-D without offsets, or 1-D with 1-D offsets")
        offsets = integers(offsets, "offsets")
        if self.include_last_offset:
            return offsets
        return torch.cat([offsets, offsets.new_full((1,), input.shape[0])])

    def _reads(self) -> list[Read]:
        return [Read(self.table, int(self.embedding_dim), self.mode)]

    def _batch(  # type: ignore[override]
        self, input: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Batch:
        ids = integers(_packed(input), "input")
        if self.padding_idx is not None:
            ids = ids.masked_fill(ids == self.padding_idx, -1)
        offsets = self._whole_offsets(input, offsets)
        if weights is not None:
            if _packed(weights).shape != _packed(input).shape:
                raise ValueError("per_sample_weights must have the shape of input")
            weights = _packed(weights).detach().reshape(-1).float()
        return Batch(ids, offsets, None, weights)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        bags: Tensor = self._look_up(input, offsets, per_sample_weights)
        return bags
