"""Modules that stand in for PyTorch's and TorchRec's, with their tables in the daemon."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._client import Client, blocking
from . import _exchange
from ._exchange import Request
from ._keyed import EmbeddingBagConfig, keyed_like
from ._upload import upload_tables
from ._weights import check_shape

Batch = TypeVar("Batch")
Rows = TypeVar("Rows", bound="Embedding")
Bags = TypeVar("Bags", bound="EmbeddingBag")
Identity = tuple[int, ...]

_lookup = blocking(_exchange.lookup)
_prefetch = blocking(_exchange.prefetch)
_finish = blocking(_exchange.finish)


def _integers(tensor: Tensor, name: str) -> Tensor:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, not {tensor.dtype}")
    return tensor.reshape(-1)


def _packed(tensor: Tensor) -> Tensor:
    """The values of a nested tensor, or any other as it is."""
    return tensor.values() if tensor.is_nested else tensor


def _writes(tensor: Tensor) -> int:
    """Inference mode counts none."""
    return 0 if tensor.is_inference() else tensor._version


def _shape(weight: Tensor) -> tuple[int, int]:
    if weight.dim() != 2:
        raise ValueError(f"the weight must be 2-D, not {weight.dim()}-D")
    return weight.shape[0], weight.shape[1]


class _Ahead(dict[Identity, tuple[object, _exchange.Prefetch]]):
    """Prefetches by the identity of their inputs, which they keep. A copy of a module has none."""

    def __reduce__(self) -> tuple[type[_Ahead], tuple[()]]:
        return _Ahead, ()


class _Lookup(torch.nn.Module):
    """`to`, `cuda` and `half` move and cast `_like`, and with it the outputs."""

    _like: Tensor
    _generations: Mapping[str, int] = {}  # of the tables, while they are pinned

    def __init__(self, client: Client, device: Any, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.client = client
        self._ahead = _Ahead()
        like = torch.empty(0, device=device, dtype=dtype)
        if like.is_meta:
            like = torch.empty_like(like, device="cpu")
        self.register_buffer("_like", like, persistent=False)

    def _table_names(self) -> list[str]:
        raise NotImplementedError

    def _pin(self, generations: Mapping[str, int]) -> None:
        self._generations = generations
        self._ahead.clear()

    def _request(self, *inputs: Any) -> Request:
        raise NotImplementedError

    def _identify(self, inputs: tuple[Any, ...]) -> Identity:
        """Changes with a write to one of the tensors."""
        return tuple(n for each in inputs if each is not None for n in (id(each), _writes(each)))

    def _prefetch(self, inputs: tuple[Any, ...]) -> Identity:
        started = _prefetch(self.client, self._request(*inputs), self._like)
        identity = self._identify(inputs)
        self._ahead[identity] = inputs, started
        return identity

    def _look_up(self, *inputs: Any) -> Any:
        # As a decorator, this would import the compiler, which takes seconds.
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._look_up_now)(*inputs)
        return self._look_up_now(*inputs)

    def _look_up_now(self, *inputs: Any) -> Tensor:
        like = self._like
        # An export runs on fake tensors, and would keep the shared buffer as a constant.
        if type(like) is not Tensor or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise RuntimeError("a lookup in hotrowd cannot be exported or traced")
        if self._ahead and (ahead := self._ahead.pop(self._identify(inputs), None)):
            return _finish(self.client, ahead[1], like)
        return _lookup(self.client, self._request(*inputs), like)


class _Table(_Lookup):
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
    ) -> None:
        if weight is not None:  # As in PyTorch, it overrules both arguments.
            device, dtype = weight.device, weight.dtype
        super().__init__(client, device, dtype)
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

    def _table_names(self) -> list[str]:
        return [self.table]

    def _feature(self, **keys: Any) -> dict[str, Any]:
        keys["table"] = self.table
        if self._generations:
            keys["if_generation"] = self._generations[self.table]
        return keys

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
        )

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
        )

    def _request(self, input: Tensor) -> Request:  # type: ignore[override]
        ids = _integers(_packed(input), "input")
        return Request([self._feature()], {"ids": ids}, (len(ids), self.embedding_dim))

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
        )
        self.mode = mode
        self.include_last_offset = include_last_offset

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
        )

    def _whole_offsets(self, input: Tensor, offsets: Tensor | None) -> Tensor:
        if input.dim() == 2 and offsets is None:
            if input.is_nested:
                return input.offsets()  # type: ignore[attr-defined, no-any-return]
            return torch.arange(len(input) + 1, device=input.device) * input.shape[1]
        if input.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise ValueError("input must be 2-D without offsets, or 1-D with 1-D offsets")
        offsets = _integers(offsets, "offsets")
        if self.include_last_offset:
            return offsets
        return torch.nn.functional.pad(offsets, (0, 1), value=len(input))

    def _request(  # type: ignore[override]
        self, input: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Request:
        ids = _integers(_packed(input), "input")
        if self.padding_idx is not None:
            ids = ids.masked_fill(ids == self.padding_idx, -1)
        tensors = {"ids": ids, "offsets": self._whole_offsets(input, offsets)}
        if weights is not None:
            if _packed(weights).shape != _packed(input).shape:
                raise ValueError("per_sample_weights must have the shape of input")
            tensors["weights"] = _packed(weights).detach().reshape(-1).float()
        shape = len(tensors["offsets"]) - 1, self.embedding_dim
        return Request([self._feature(pool=self.mode)], tensors, shape)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        bags: Tensor = self._look_up(input, offsets, per_sample_weights)
        return bags


class EmbeddingBagCollection(_Lookup):
    """TorchRec's module for inference: one request for all the features of a jagged batch.

    `tables` are EmbeddingBagConfig objects, ours or TorchRec's. Each names the daemon's table
    `prefix + name`, unless `table_names` gives the daemon's names in the same order.
    """

    def __init__(
        self,
        tables: Sequence[EmbeddingBagConfig],
        is_weighted: bool = False,
        device: Any = None,
        *,
        dtype: torch.dtype | None = None,
        client: Client,
        prefix: str = "",
        table_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(client, device, dtype)
        self._configs = list(tables)
        self._is_weighted = is_weighted
        names = table_names or [prefix + config.name for config in tables]
        reads = [
            (feature, config, table)
            for config, table in zip(tables, names, strict=True)
            for feature in config.feature_names or [config.name]
        ]
        self._reads = [feature for feature, _, _ in reads]
        self._dims = [config.embedding_dim for _, config, _ in reads]
        self._keys = [
            feature if self._reads.count(feature) == 1 else f"{feature}@{config.name}"
            for feature, config, _ in reads
        ]
        self._features = [
            {"table": table, "pool": getattr(config.pooling, "value", config.pooling).lower()}
            for _, config, table in reads
        ]

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def _table_names(self) -> list[str]:
        return [feature["table"] for feature in self._features]

    def _pin(self, generations: Mapping[str, int]) -> None:
        super()._pin(generations)
        self._features = [
            feature | {"if_generation": generations.get(feature["table"])}
            for feature in self._features
        ]

    def _features_for(self, keys: list[str]) -> list[dict[str, Any]]:
        if keys == self._reads:
            return self._features
        parts = {key: part for part, key in enumerate(keys)}
        if absent := [key for key in self._reads if key not in parts]:
            raise KeyError(f"the batch has no feature {absent[0]!r}")
        return [
            f | {"part": parts[key]} for f, key in zip(self._features, self._reads, strict=True)
        ]

    def _identify(self, inputs: tuple[Any, ...]) -> Identity:
        (batch,) = inputs
        weights = _writes(batch.weights()) if self._is_weighted else 0
        return id(batch), _writes(batch.values()), _writes(batch.lengths()), weights

    def _request(self, features: Any) -> Request:  # type: ignore[override]
        if hasattr(features, "variable_stride_per_key") and features.variable_stride_per_key():
            raise ValueError("every feature of the batch must have the same number of bags")
        keys = list(features.keys())
        listed = self._features_for(keys)
        tensors = {
            "ids": _integers(features.values(), "values"),
            "lengths": _integers(features.lengths(), "lengths"),
        }
        if self._is_weighted:
            tensors["weights"] = features.weights().detach().float()
        shape = len(tensors["lengths"]) // len(keys), sum(self._dims)
        return Request(listed, tensors, shape, len(keys))

    def forward(self, features: Any) -> Any:
        """Takes a KeyedJaggedTensor and gives a KeyedTensor, ours or TorchRec's."""
        return keyed_like(features, self._keys, self._dims, self._look_up(features))


def prefetched(
    batches: Iterable[Batch],
    module: Embedding | EmbeddingBag | EmbeddingBagCollection,
    inputs: Callable[[Batch], Any] = lambda batch: batch,
) -> Iterator[Batch]:
    """Yields each batch while the daemon fetches the rows of the next.

    `inputs` picks what `module` will be called with: one object, or a tuple of its arguments. The
    prefetch serves the call that gets those very objects, which must not change meanwhile.
    """
    waiting: list[tuple[Batch, Identity]] = []

    def forget_oldest() -> None:
        module._ahead.pop(waiting.pop(0)[1], None)

    try:
        for batch in batches:
            picked = inputs(batch)
            arguments = picked if isinstance(picked, tuple) else (picked,)
            waiting.append((batch, module._prefetch(arguments)))
            if len(waiting) > 1:
                yield waiting[0][0]
                forget_oldest()
        if waiting:
            yield waiting[0][0]
    finally:
        while waiting:
            forget_oldest()
