"""Moves a model's tables into the daemon."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from .. import errors
from .._client import Client
from ._collections import EmbeddingBagCollection
from ._embeddings import Embedding, EmbeddingBag
from ._pins import Generations, check_generations, generations_of
from ._stand_in import StandIn
from ._upload import find_tables, upload_tables
from ._weights import Source, check_shape

Model = TypeVar("Model", bound=nn.Module)

_OPTIONS = {"row_type", "placement", "cache_rows", "policy", "fallback_id", "remote", "host_rows"}


def _is_collection(module: nn.Module) -> bool:
    return hasattr(module, "embedding_bag_configs") and hasattr(module, "embedding_bags")


def _forward_author(module: nn.Module) -> type:
    return next(kind for kind in type(module).__mro__ if "forward" in vars(kind))


def _collection_dtype(module: Any) -> torch.dtype:
    """TorchRec's gives float32 from any tables; another, what joining their outputs gives."""
    if _forward_author(module).__module__.startswith("torchrec."):
        return torch.float32
    dtypes = (bag.weight.dtype for bag in module.embedding_bags.values())
    return functools.reduce(torch.promote_types, dtypes)


def _only_looks_up(module: Any) -> bool:
    """Whether a stand-in would give what the module does."""
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    author = _forward_author(module)
    if not _is_collection(module):
        return author in (nn.Embedding, nn.EmbeddingBag)
    return "embedding_bag_configs" in vars(author) and all(
        isinstance(bag, nn.EmbeddingBag) and _only_looks_up(bag)
        for bag in module.embedding_bags.values()
    )


class _Mover:
    """Makes the stand-ins, and notes the tables that they need."""

    def __init__(self, client: Client, prefix: str, upload: bool, options: dict[str, Any]) -> None:
        self.client = client
        self.prefix = prefix
        self.upload = upload
        self.options = options
        self.tables: dict[tuple[int, float | None], str] = {}
        self.weights: dict[str, torch.Tensor] = {}  # A computed one would pass its id to the next.
        self.uploads: dict[str, Source] = {}
        self.generations: dict[str, int] = {}  # of the tables that are used as they are
        self.left: list[str] = []

    def name(self, path: str) -> str:
        return self.prefix + re.sub(r"[^\w./-]", "_", path, flags=re.ASCII)

    def existing(self, names: list[str], source: Source) -> str:
        """The first that the daemon has, or with `remote` can join."""
        for name in names:
            if described := find_tables(self.client, [name], self.options).get(name):
                check_shape(name, described, source)
                self.generations[name] = described["generation"]
                return name
        raise errors.NotFound(f'there is no table "{names[0]}"')

    def table_for(self, path: str, source: Source, loaded_as: str | None = None) -> str:
        """Modules that share a weight share a table. `loaded_as` is its name from `load_all`."""
        weight = source.weight
        key = id(weight), source.max_norm
        if key not in self.tables:
            table = self.name(path)
            if self.upload and not weight.is_meta:
                self.uploads[table] = source
            elif source.max_norm is not None:
                raise ValueError(
                    f"{path} has a max_norm, which is applied only as a weight is uploaded: set it "
                    "to None if the table's rows keep to it already"
                )
            else:
                names = [table, self.name(loaded_as)] if loaded_as else [table]
                table = self.existing(names, source)
            if table in self.weights:
                raise ValueError(f'{path} and another module would both be the table "{table}"')
            self.weights[table] = weight
            self.tables[key] = table
        return self.tables[key]

    def placement(self, source: Source) -> dict[str, Any]:
        return {"client": self.client, "device": source.weight.device, "dtype": source.weight.dtype}

    def stand_in(self, path: str, module: Any) -> StandIn:
        if _is_collection(module):
            configs = module.embedding_bag_configs()
            bags = {config.name: module.embedding_bags[config.name] for config in configs}
            names = [
                self.table_for(f"{path}.embedding_bags.{n}", bag, n) for n, bag in bags.items()
            ]
            placement = self.placement(bags[configs[0].name]) | {"dtype": _collection_dtype(module)}
            return EmbeddingBagCollection(
                configs, module.is_weighted(), table_names=names, **placement
            )
        arguments: dict[str, Any] = self.placement(module) | {
            "num_embeddings": module.num_embeddings,
            "embedding_dim": module.embedding_dim,
            "padding_idx": module.padding_idx,
            "table": self.table_for(path, module),
        }
        if isinstance(module, nn.Embedding):
            return Embedding(**arguments)
        return EmbeddingBag(
            mode=module.mode, include_last_offset=module.include_last_offset, **arguments
        )

    def find(self, parent: nn.Module, path: str) -> Iterator[tuple[nn.Module, str, StandIn]]:
        for name, child in parent._modules.items():
            if child is None:
                continue
            if not (isinstance(child, nn.Embedding | nn.EmbeddingBag) or _is_collection(child)):
                yield from self.find(child, f"{path}{name}.")
            elif _only_looks_up(child):
                yield parent, name, self.stand_in(path + name, child).train(child.training)
            else:
                self.left.append(path + name)


def _check_arguments(
    upload: bool, replace: bool, if_generation: Generations | None, options: dict[str, Any]
) -> None:
    """Often no table is made, and then the daemon would never see a misspelt option."""
    if unknown := sorted(options.keys() - _OPTIONS):
        raise TypeError(f"offload() got an unexpected keyword argument {unknown[0]!r}")
    if replace and not upload:
        raise ValueError("replace needs weights to upload")
    if replace and if_generation is not None:
        raise ValueError("replace makes new generations: pin those with pin=True")


def offload(
    model: Model,
    client: Client,
    *,
    prefix: str = "",
    upload: bool = True,
    replace: bool = False,
    pin: bool = False,
    if_generation: Generations | None = None,
    **options: Any,
) -> Model:
    """Moves the embedding modules inside `model` into the daemon, in place, and returns the model.

    A table is named `prefix` and then its module's path. New tables appear together, and whole. One
    that is there already must hold the same rows, unless `replace` lets the model's take its place.
    With `upload=False`, or for weights on the meta device, the daemon's tables are used as they
    are, and with `remote=True` joined first. The options are those that `Client.create` gives a
    table. After an error the model is unchanged.

    With `pin`, the model raises `Conflict` once one of its tables has been replaced.
    `if_generation` does the same for generations that the caller names; see `hotrow.torch.pin`.
    """
    _check_arguments(upload, replace, if_generation, options)
    mover = _Mover(client, prefix, upload, options)
    found = list(mover.find(model, ""))
    if mover.left:
        left = ", ".join(mover.left)
        warnings.warn(f"left in the model, for hooks or a forward of its own: {left}", stacklevel=2)
    if not found:
        raise ValueError("there is no Embedding, EmbeddingBag or collection to move in the model")
    if if_generation is not None:  # No table that is yet to be made could have it.
        described = find_tables(client, mover.weights, options)
        check_generations(generations_of(mover.weights, described), if_generation)
    generations = mover.generations | upload_tables(client, mover.uploads, options, replace)
    if if_generation is not None:
        check_generations(generations, if_generation)
    for parent, name, stand_in in found:
        if pin or if_generation is not None:
            stand_in._pin(generations)
        setattr(parent, name, stand_in)
    return model
