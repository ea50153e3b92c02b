"""As much of TorchRec's configuration and batch types as a collection needs, for use without it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils import _pytree


@dataclass(kw_only=True)
class EmbeddingConfig:
    name: str
    num_embeddings: int
    embedding_dim: int
    feature_names: list[str] = field(default_factory=list)  # by default the table's name


@dataclass(kw_only=True)
class EmbeddingBagConfig(EmbeddingConfig):
    pooling: str = "sum"


class JaggedTensor:
    """`values` has the rows of one bag after another; `lengths` the bags' sizes."""

    def __init__(self, values: Tensor, weights: Tensor | None = None, *, lengths: Tensor) -> None:
        self._values = values
        self._weights = weights
        self._lengths = lengths

    def values(self) -> Tensor:
        return self._values

    def lengths(self) -> Tensor:
        return self._lengths

    def weights(self) -> Tensor:
        if self._weights is None:
            raise ValueError("the batch has no weights")
        return self._weights


class KeyedJaggedTensor(JaggedTensor):
    """`values` has the ids of the first key's bags, then the second's; `lengths` their sizes."""

    def __init__(
        self, keys: Sequence[str], values: Tensor, weights: Tensor | None = None, *, lengths: Tensor
    ) -> None:
        super().__init__(values, weights, lengths=lengths)
        self._keys = list(keys)

    def keys(self) -> list[str]:
        return self._keys

    def to_dict(self) -> dict[str, JaggedTensor]:
        lengths = self._lengths.view(len(self._keys), self._lengths.shape[0] // len(self._keys))
        counts = lengths.sum(1).tolist()
        values = self._values.split_with_sizes(counts)
        weights = None if self._weights is None else self._weights.split_with_sizes(counts)
        return {
            key: JaggedTensor(values[i], weights[i] if weights else None, lengths=lengths[i])
            for i, key in enumerate(self._keys)
        }

    def to(self, device: Any, non_blocking: bool = False) -> KeyedJaggedTensor:
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=non_blocking)

        weights = None if self._weights is None else move(self._weights)
        return KeyedJaggedTensor(
            self._keys, move(self._values), weights, lengths=move(self._lengths)
        )


class KeyedTensor:
    """`values` is `[batch, sum of dims]`, with the columns of each key in turn."""

    def __init__(self, keys: list[str], length_per_key: list[int], values: Tensor) -> None:
        self._keys = keys
        self._length_per_key = length_per_key
        self._values = values

    def keys(self) -> list[str]:
        return self._keys

    def length_per_key(self) -> list[int]:
        return self._length_per_key

    def values(self) -> Tensor:
        return self._values

    def to_dict(self) -> dict[str, Tensor]:
        columns = self._values.split_with_sizes(self._length_per_key, dim=1)
        return dict(zip(self._keys, columns, strict=True))

    def __getitem__(self, key: str) -> Tensor:
        return self.to_dict()[key]


def keyed_like(batch: object, keys: list[str], dims: list[int], values: Tensor) -> Any:
    """The KeyedTensor of the library that the batch comes from."""
    kind = getattr(sys.modules.get(type(batch).__module__), "KeyedTensor", KeyedTensor)
    return kind(keys=keys, length_per_key=dims, values=values)


def _register(kind: type, tensors: list[str], fixed: list[str]) -> None:
    """Lets an exported program take and give the type. The names are those of its arguments."""

    def flatten(value: object) -> tuple[list[Any], list[Any]]:
        fields = vars(value)
        return [fields[f"_{name}"] for name in tensors], [fields[f"_{name}"] for name in fixed]

    def flatten_with_keys(value: object) -> tuple[list[Any], list[Any]]:
        leaves, context = flatten(value)
        keys = [_pytree.GetAttrKey(f"_{name}") for name in tensors]
        return list(zip(keys, leaves, strict=True)), context

    _pytree.register_pytree_node(
        kind,
        flatten,
        lambda leaves, rest: kind(**dict(zip(tensors + fixed, [*leaves, *rest], strict=True))),
        serialized_type_name=f"hotrow.torch.{kind.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )


_register(JaggedTensor, ["values", "weights", "lengths"], [])
_register(KeyedJaggedTensor, ["values", "weights", "lengths"], ["keys"])
_register(KeyedTensor, ["values"], ["keys", "length_per_key"])
