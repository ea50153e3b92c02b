"""Modules that stand in for TorchRec's. Each makes one lookup for all the features of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._client import Client
from .._types import Bounds
from ._keyed import EmbeddingBagConfig, EmbeddingConfig, keyed_like
from ._plan import Batch, Read
from ._stand_in import Identity, StandIn, integers, writes


def _strides(batch: Any) -> list[int] | None:
    """The number of bags for each key, in a batch of TorchRec's where that may differ."""
    varies = hasattr(batch, "variable_stride_per_key") and batch.variable_stride_per_key()
    return list(batch.stride_per_key()) if varies else None


def _inverse_indices(batch: Any) -> tuple[list[str], Tensor] | None:
    inverse = batch.inverse_indices_or_none() if hasattr(batch, "inverse_indices_or_none") else None
    return inverse if inverse is not None and inverse[1].numel() else None


class _Collection(StandIn):
    def __init__(
        self,
        tables: Sequence[Any],
        names: Sequence[str],
        client: Client,
        device: Any,
        dtype: torch.dtype | None,
        attach: bool | None,
        bounds: Bounds,
    ) -> None:
        super().__init__(client, device, dtype, attach, bounds)
        self._configs = list(tables)
        reads = [
            (feature, config, table)
            for config, table in zip(tables, names, strict=True)
            for feature in config.feature_names or [config.name]
        ]
        if not reads:
            raise ValueError("a collection needs a table")
        self._features = [feature for feature, _, _ in reads]  # of the batch, for each output
        self._dims = [int(config.embedding_dim) for _, config, _ in reads]
        self._keys = [
            feature if self._features.count(feature) == 1 else f"{feature}@{config.name}"
            for feature, config, _ in reads
        ]
        self._sources = [(table, config) for _, config, table in reads]
        self._in_order = tuple(range(len(reads)))

    def _parts(self, keys: list[str]) -> tuple[int, ...]:
        """For each output, the position of its feature among a batch's keys."""
        if keys == self._features:
            return self._in_order
        parts = {key: part for part, key in enumerate(keys)}
        if absent := [key for key in self._features if key not in parts]:
            raise KeyError(f"the batch has no feature {absent[0]!r}")
        return tuple([parts[key] for key in self._features])

    def _identify(self, inputs: tuple[Any, ...]) -> Identity:
        batch = inputs[0]
        return id(batch), writes(batch.values()), writes(batch.lengths())


class EmbeddingBagCollection(_Collection):
    """TorchRec's module for inference.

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
        attach: bool | None = None,
        bounds: Bounds = "error",
    ) -> None:
        names = table_names or [prefix + config.name for config in tables]
        super().__init__(tables, names, client, device, dtype, attach, bounds)
        self._is_weighted = is_weighted
        self._bind()

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def _reads(self) -> list[Read]:
        return [
            Read(table, dim, str(getattr(config.pooling, "value", config.pooling)).lower())
            for (table, config), dim in zip(self._sources, self._dims, strict=True)
        ]

    def _identify(self, inputs: tuple[Any, ...]) -> Identity:
        weights = writes(inputs[0].weights()) if self._is_weighted else 0
        return *super()._identify(inputs), weights

    def _batch(self, features: Any) -> Batch:  # type: ignore[override]
        keys = list(features.keys())
        parts = self._parts(keys)
        ids = integers(features.values(), "values")
        lengths = integers(features.lengths(), "lengths")
        if strides := _strides(features):  # Empty bags make them equal.
            each = lengths.split_with_sizes(strides)
            lengths = torch.nn.utils.rnn.pad_sequence(list(each), batch_first=True).flatten()
        weights = features.weights().detach().float() if self._is_weighted else None
        return Batch(ids, None, lengths, weights, parts, len(keys))

    def _for_samples(self, features: Any, bags: Tensor) -> Tensor:
        """A batch may hold each distinct bag of a feature once, and `inverse_indices` that say
        which of them each sample has."""
        strides, inverse = _strides(features), _inverse_indices(features)
        if not strides and inverse is None:
            return bags
        parts = self._parts(list(features.keys()))
        counts = [strides[part] if strides else bags.shape[0] for part in parts]
        if inverse is None:
            if min(counts) != max(counts):
                raise ValueError("features with different numbers of bags need inverse_indices")
            return bags[: counts[0]]
        keys, indices = inverse
        outputs = zip(self._features, counts, bags.split_with_sizes(self._dims, 1), strict=True)
        samples = [
            output[:count].index_select(0, indices[keys.index(key.split("@")[0])].to(bags.device))
            for key, count, output in outputs
        ]
        return torch.cat(samples, dim=1)

    def forward(self, features: Any) -> Any:
        """Takes a KeyedJaggedTensor and gives a KeyedTensor, ours or TorchRec's."""
        values = self._for_samples(features, self._look_up(features))
        return keyed_like(features, self._keys, self._dims, values)


class EmbeddingCollection(_Collection):
    """TorchRec's module for inference, which gives a row for each id. It names its tables as
    EmbeddingBagCollection does."""

    def __init__(
        self,
        tables: Sequence[EmbeddingConfig],
        device: Any = None,
        need_indices: bool = False,
        use_gather_select: bool = False,
        *,
        dtype: torch.dtype | None = None,
        client: Client,
        prefix: str = "",
        table_names: Sequence[str] | None = None,
        attach: bool | None = None,
        bounds: Bounds = "error",
    ) -> None:
        names = table_names or [prefix + config.name for config in tables]
        super().__init__(tables, names, client, device, dtype, attach, bounds)
        if len(set(self._dims)) > 1:
            raise ValueError(f"the tables must have one embedding_dim, not {set(self._dims)}")
        self._need_indices = need_indices
        self._bind()

    def embedding_configs(self) -> list[EmbeddingConfig]:
        return self._configs

    def embedding_dim(self) -> int:
        return self._dims[0]

    def need_indices(self) -> bool:
        return self._need_indices

    def _reads(self) -> list[Read]:
        return [Read(table, self._dims[0]) for table, _ in self._sources]

    def _split(self, features: Any) -> list[Any]:
        """The JaggedTensor of ids for each output."""
        keys, by_key = list(features.keys()), features.to_dict()
        return [by_key[keys[part]] for part in self._parts(keys)]

    def _batch(self, features: Any, split: list[Any] | None = None) -> Batch:  # type: ignore[override]
        ids = [integers(each.values(), "values") for each in split or self._split(features)]
        counts = torch.tensor([each.shape[0] for each in ids], device="cpu")
        return Batch(torch.cat(ids), None, counts)

    def forward(self, features: Any) -> dict[str, Any]:
        """Takes a KeyedJaggedTensor and gives a JaggedTensor for each key, ours or TorchRec's."""
        split = self._split(features)
        counts = [each.values().shape[0] for each in split]
        rows = self._look_up(features, split).split_with_sizes(counts)
        return {
            key: type(ids)(
                values=values,
                lengths=ids.lengths(),
                weights=ids.values() if self._need_indices else None,
            )
            for key, ids, values in zip(self._keys, split, rows, strict=True)
        }
