"""The stand-ins that `offload` makes. They keep all of their module but its rows.

So code that reads the module's attributes, or asks whether it is an `nn.Embedding`, goes on
working. A `state_dict` has the same entries as before, and `restore` can make the module again.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._collections import EmbeddingBagCollection, EmbeddingCollection
from .._embeddings import Embedding, EmbeddingBag
from .._weights import Source, holds
from ._table_weight import CHANGE_REMEDY, TableWeight

_EVERY_MODULES = frozenset(vars(nn.Module()))


class Offloaded(nn.Module):  # type: ignore[misc]
    def take_after(self, module: nn.Module) -> None:
        attributes = {name: v for name, v in vars(module).items() if name not in _EVERY_MODULES}
        self._original = parametrize.type_before_parametrizations(module), attributes
        self.training = module.training

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            kind, attributes = self.__dict__.get("_original", (object, {}))
            if name in attributes:
                return attributes[name]
            for found in (vars(each)[name] for each in kind.__mro__ if name in vars(each)):
                return found.__get__(self, kind) if hasattr(found, "__get__") else found
            raise

    def hollow_original(self) -> nn.Module:
        """Without its weight or its tables, and with the hooks that this one has gained."""
        kind, attributes = self._original
        module = kind.__new__(kind)
        nn.Module.__init__(module)
        hooks = {name: getattr(self, name) for name in _EVERY_MODULES if "hook" in name}
        vars(module).update(attributes, **hooks, training=self.training)
        return module


def compare_with_checkpoint(module: Any, key: str, source: Source, errors: list[str]) -> None:
    """A table is shared with other processes, so loading a checkpoint never writes to it."""
    if source.weight.is_meta or holds(module.client, module.table, source):
        return
    errors.append(
        f'{key} has other rows than table "{module.table}". To replace the table, {CHANGE_REMEDY}. '
        "To keep it, leave this entry out."
    )


class OffloadedTable(Offloaded):
    def take_after(self, module: Any) -> None:
        super().take_after(module)
        self._requires_grad = module.weight.requires_grad

    @property
    def weight(self) -> Tensor:
        if not torch.compiler.is_compiling():
            return TableWeight(self)
        return self._rows_in_graph(torch.arange(self.num_embeddings, device=self._like.device))

    def _rows_in_graph(self, ids: Tensor) -> Tensor:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise RuntimeError(f'the weight lies in table "{self.table}": {CHANGE_REMEDY}')
        super().__setattr__(name, value)

    def original(self, weights: dict[str, nn.Parameter]) -> nn.Module:
        """`weights` has those that have been read, so that a shared one is shared again."""
        if self.table not in weights:
            weights[self.table] = nn.Parameter(TableWeight(self).whole(), self._requires_grad)
        module = self.hollow_original()
        module.weight = weights[self.table]
        return module

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Modules that share a table share their entry, so it is read and saved once."""
        shared = (each for each in state.values() if isinstance(each, TableWeight))
        same = (each for each in shared if each.stands_for(self))
        state[prefix + "weight"] = next(same, TableWeight(self, keep=True))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """`state` is this module's own copy. The last argument collects the errors."""
        key, shape = prefix + "weight", (self.num_embeddings, self.embedding_dim)
        weight = state.pop(key, None)
        if weight is not None and getattr(weight, "shape", None) != shape:
            rest[-1].append(f"{key} is no tensor of the model's shape, {shape}.")
        elif weight is not None:
            source = nn.Embedding(*shape, None, self.max_norm, self.norm_type, device="meta")
            source._parameters["weight"] = weight
            compare_with_checkpoint(self, key, source, rest[-1])
        super()._load_from_state_dict(state, prefix, *rest)


class OffloadedEmbedding(OffloadedTable, Embedding, nn.Embedding):  # type: ignore[misc]
    def _rows_in_graph(self, ids: Tensor) -> Tensor:
        return self._look_up(ids)


class OffloadedEmbeddingBag(OffloadedTable, EmbeddingBag, nn.EmbeddingBag):  # type: ignore[misc]
    def _rows_in_graph(self, ids: Tensor) -> Tensor:
        if self.padding_idx is not None:
            raise RuntimeError("a graph cannot read the weight of a bag with padding: exclude it")
        return self._look_up(ids[:, None], None, None)


class OffloadedCollection(Offloaded):
    """It has a stand-in for each table too, for `weight` and `state_dict`, but calls none."""

    def original(self) -> nn.Module:
        """With the same children, which are restored by themselves."""
        module = self.hollow_original()
        module._modules.update(self._modules)
        return module


def _as_jagged(features: Any) -> Any:
    if type(features).__name__ != "TensorDict":
        return features
    return sys.modules["torchrec.sparse.tensor_dict"].maybe_td_to_kjt(features)


class OffloadedEmbeddingBagCollection(OffloadedCollection, EmbeddingBagCollection):
    def forward(self, features: Any) -> Any:
        return super().forward(_as_jagged(features))


class OffloadedEmbeddingCollection(OffloadedCollection, EmbeddingCollection):
    def forward(self, features: Any) -> Any:
        return super().forward(_as_jagged(features))
