"""Decides which of a model's tables can move, and why each of the others stays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._stand_in import StandIn
from ._quantised import is_quantised, why_quantised_stays

_MOST_DIM = 16384
_OWN_FORWARD = "for hooks or a forward of its own"
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks"
_SHARDED = {"ShardedModule", "FullyShardedDataParallel", "DTensor", "ShardedTensor"}
_COLLECTIONS = {"embedding_bags": "embedding_bag_configs", "embeddings": "embedding_configs"}


@dataclass
class Place:
    """Where a module stands. One module may stand in several."""

    path: str
    module: Any
    parent: Place | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def children(self) -> Iterator[Place]:
        for name, child in self.module._modules.items():
            if child is not None:
                yield Place(f"{self.path}.{name}" if self.parent else name, child, self)

    def below(self) -> Iterator[Place]:
        """This place too."""
        yield self
        for child in self.children():
            yield from child.below()

    def matches(self, patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(self.path, p) or fnmatchcase(self.path, f"{p}.*") for p in patterns)

    def put(self, module: nn.Module) -> None:
        assert self.parent
        self.parent.module._modules[self.name] = module


def tables_folder(module: nn.Module) -> str | None:
    """The child in which a collection, TorchRec's or one like it, has its tables."""
    for folder, configs in _COLLECTIONS.items():
        if isinstance(module._modules.get(folder), nn.ModuleDict) and hasattr(
            type(module), configs
        ):
            return folder
    return None


def tables_of(collection: Place) -> list[Place]:
    folder = tables_folder(collection.module)
    holder = next(each for each in collection.children() if each.name == folder)
    return list(holder.children())


def forward_author(module: nn.Module) -> type:
    return next(kind for kind in type(module).__mro__ if "forward" in vars(kind))


def _is_altered(module: nn.Module) -> bool:
    """weight_norm's hook only renames the entries of old checkpoints."""
    hooks_loading = module._load_state_dict_pre_hooks and not parametrize.is_parametrized(module)
    return any(["forward" in vars(module), hooks_loading, *(getattr(module, h) for h in _HOOKS)])


def _is_sharded(module: Any) -> bool:
    kinds = *type(module).__mro__, type(module._parameters.get("weight"))
    is_table = isinstance(module, nn.Embedding | nn.EmbeddingBag)
    return any(kind.__name__ in _SHARDED for kind in (kinds if is_table else kinds[:-1]))


def _has_other_state(module: nn.Module, names: set[str]) -> bool:
    return not {*module._parameters, *module._buffers, *module._modules} <= names


def _why_table_stays(module: Any, may_round: bool) -> str | None:
    if _is_altered(module) or forward_author(module) not in (nn.Embedding, nn.EmbeddingBag):
        return _OWN_FORWARD
    if _has_other_state(module, {"weight", "parametrizations"}):
        return "for parameters or buffers beside its weight"
    weight = module.weight
    if type(weight) not in (Tensor, nn.Parameter) or not weight.is_floating_point():
        return "for a weight that is no plain tensor of floats"
    if weight.shape != (module.num_embeddings, module.embedding_dim):
        return "for a weight that has another shape than its module declares"
    if not weight.numel() or module.embedding_dim > _MOST_DIM:
        return f"for a weight that is empty, or wider than {_MOST_DIM}"
    if weight.dtype == torch.float64 and not (may_round or weight.is_meta):
        exact = all((rows.float() == rows).all() for rows in weight.detach().split(4096))
        return None if exact else "for float64 values, which only a row_type lets it round"
    return None


def _only_looks_up(collection: nn.Module, folder: str) -> bool:
    return not _is_altered(collection) and _COLLECTIONS[folder] in vars(forward_author(collection))


def _why_collection_stays(module: nn.Module, folder: str) -> str | None:
    if folder == "embedding_bags" and not _only_looks_up(module, folder):
        return _OWN_FORWARD
    kinds = nn.Embedding, nn.EmbeddingBag, StandIn
    if not all(isinstance(table, kinds) for table in getattr(module, folder).values()):
        return "for tables that are not PyTorch's"
    return None


def is_replaceable(collection: nn.Module) -> bool:
    """Whether one stand-in, with one lookup, gives what the collection and its tables do."""
    if (folder := tables_folder(collection)) == "embeddings":
        is_torchrecs = forward_author(collection).__module__.startswith("torchrec.")
        is_plain = _only_looks_up(collection, folder) and not _has_other_state(collection, {folder})
        return is_torchrecs and is_plain
    module: Any = collection
    return not _has_other_state(module, {"embedding_bags"}) and all(
        (bag := module.embedding_bags[config.name]).padding_idx is None
        and bag.mode == str(getattr(config.pooling, "value", config.pooling)).lower()
        for config in module.embedding_bag_configs()
    )


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, value in (module._parameters | module._buffers | vars(module)).items():
        if type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided:
            yield name, value


def _span(tensor: Tensor) -> tuple[object, int, int]:
    """A memory, and the addresses in it. A tensor without any is a memory of its own."""
    if tensor.is_meta or not tensor.numel():
        return id(tensor), 0, 1
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.device, tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _weights_of(module: Any) -> list[Tensor]:
    return list(module.parameters()) if parametrize.is_parametrized(module) else [module.weight]


class Survey:
    """Changes nothing. A sharded module is a ValueError."""

    def __init__(
        self,
        model: nn.Module,
        include: Sequence[str] | None,
        exclude: Sequence[str],
        may_round: bool,
    ) -> None:
        self.include = include
        self.exclude = exclude
        self.may_round = may_round
        self.tables: dict[str, Place] = {}  # of PyTorch's modules that move, by path
        self.quantised: list[Place] = []  # collections that move
        self.collections: list[Place] = []  # whose tables may be among `tables`
        self.left: dict[str, list[str]] = {}  # the paths for each reason
        self.has_embeddings = False
        root = Place("", model)
        places = list(root.below())
        for pattern in *(include or ()), *exclude:
            if not any(place.matches([pattern]) for place in places):
                raise ValueError(f"the model has no module {pattern!r} to include or exclude")
        self._visit(root)
        self._keep_ties(places)

    def _is_chosen(self, place: Place) -> bool:
        included = self.include is None or place.matches(self.include)
        return included and not place.matches(self.exclude)

    def _leave(self, place: Place, reason: str) -> None:
        if any(map(self._is_chosen, place.below())):
            self.left.setdefault(reason, []).append(place.path or "the model itself")

    def _visit(self, place: Place) -> None:
        module = place.module
        if isinstance(module, StandIn):
            return
        if _is_sharded(module):
            self._refuse_sharded(place)
        elif is_quantised(module):
            self._visit_quantised(place)
        elif isinstance(module, nn.Embedding | nn.EmbeddingBag):
            self._visit_table(place)
        elif isinstance(module, torch.ao.nn.quantized.Embedding):
            self.has_embeddings = True
            self._leave(place, "for torch.ao's quantisation; offload the floats with a row_type")
        elif (folder := tables_folder(module)) and (why := _why_collection_stays(module, folder)):
            self.has_embeddings = True
            self._leave(place, why)
        else:
            if folder:
                self.collections.append(place)
            for child in place.children():
                self._visit(child)

    def _refuse_sharded(self, place: Place) -> None:
        self.has_embeddings = True
        if self._is_chosen(place) or (self.include and any(map(self._is_chosen, place.below()))):
            raise ValueError(
                f"{place.path or 'the model'} is a sharded {type(place.module).__name__}. Save it "
                "with torch.distributed.checkpoint, run `python -m hotrow convert` and `hotrow "
                "load --all` on that, and offload the unsharded model, made on the meta device"
            )

    def _visit_table(self, place: Place) -> None:
        if not place.parent:
            raise ValueError("a module cannot replace itself: put it into an nn.Sequential")
        self.has_embeddings = True
        if not self._is_chosen(place):
            return
        if reason := _why_table_stays(place.module, self.may_round):
            self._leave(place, reason)
        else:
            self.tables[place.path] = place

    def _visit_quantised(self, place: Place) -> None:
        self.has_embeddings = True
        chosen = [self._is_chosen(table) for table in tables_of(place)]
        if not any(chosen):
            return
        reason = None if all(chosen) else "since a quantised collection moves only as a whole"
        if reason := reason or why_quantised_stays(place.module):
            self._leave(place, reason)
        else:
            self.quantised.append(place)

    def _keep_ties(self, places: list[Place]) -> None:
        """A weight that something else uses would stay in memory, and part from its table."""
        while True:
            moving = {each.path for table in self.tables.values() for each in table.below()}
            staying = [
                (f"{place.path}.{name}".lstrip("."), *_span(tensor))
                for place in places
                if place.path not in moving
                for name, tensor in _own_tensors(place.module)
            ]
            ties = {
                path: user
                for path, place in self.tables.items()
                for memory, start, end in map(_span, _weights_of(place.module))
                for user, its_memory, its_start, its_end in staying
                if start < its_end and its_start < end and memory == its_memory
            }
            if not ties:
                return
            for path, user in ties.items():
                self._leave(self.tables.pop(path), f"for a weight that is tied to {user}")
