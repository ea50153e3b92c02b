"""Puts stand-ins in the place of the modules that a survey lets move, and takes them out again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .._stand_in import StandIn
from . import _offloaded, _quantised
from ._names import Tables
from ._packed import PackedWeight
from ._survey import Place, Survey, forward_author, is_replaceable, tables_folder, tables_of

Change = Callable[[], None]


def _table_stand_in(module: Any, table: str, arguments: Mapping[str, Any]) -> Any:
    weight = module.weight
    shared = {"padding_idx": module.padding_idx, "device": weight.device, "dtype": weight.dtype}
    kind: Any = _offloaded.OffloadedEmbedding
    if isinstance(module, nn.EmbeddingBag):
        kind = _offloaded.OffloadedEmbeddingBag
        shared |= {"mode": module.mode, "include_last_offset": module.include_last_offset}
    stand_in = kind(*weight.shape, table=table, **shared, **arguments)
    stand_in.take_after(module)
    return stand_in


def _collection_stand_in(
    module: Any, tables: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Any:
    """TorchRec's gives float32 from any tables; another, what joining their outputs gives."""
    likes = [table._like for table in tables.values()]
    dtype = functools.reduce(torch.promote_types, (like.dtype for like in likes))
    if forward_author(module).__module__.startswith("torchrec."):
        dtype = torch.float32
    kind: Any
    if tables_folder(module) == "embedding_bags":
        kind, configs = _offloaded.OffloadedEmbeddingBagCollection, module.embedding_bag_configs()
        own = {"is_weighted": module.is_weighted()}
    else:
        kind, configs = _offloaded.OffloadedEmbeddingCollection, module.embedding_configs()
        own = {"need_indices": module.need_indices()}
    names = [tables[config.name].table for config in configs]
    stand_in = kind(
        configs, device=likes[0].device, dtype=dtype, table_names=names, **own, **arguments
    )
    stand_in.take_after(module)
    stand_in.add_module(tables_folder(module), nn.ModuleDict(tables))
    return stand_in


class Move:
    """Making one names the tables. The model changes only in `finish`, which cannot fail."""

    def __init__(self, survey: Survey, tables: Tables) -> None:
        self.survey = survey
        collected = {each.path for place in survey.collections for each in tables_of(place)}
        self.names = {
            path: tables.table_for(path, place.module, path in collected)
            for path, place in survey.tables.items()
        }
        self.packed: dict[int, tuple[Any, dict[str, PackedWeight], dict[str, str]]] = {}
        for place in survey.quantised:
            if id(place.module) not in self.packed:
                weights = dict(_quantised.packed_weights(place.module))
                paths = {each.name: each.path for each in tables_of(place)}
                names = {n: tables.table_for(paths[n], each, True) for n, each in weights.items()}
                self.packed[id(place.module)] = place.module, weights, names
        self.stand_ins: dict[int, nn.Module] = {}  # by the id of the module that each replaces
        self.changes: list[Change] = []

    def _replace(self, place: Place, make: Callable[[], nn.Module]) -> None:
        if id(place.module) not in self.stand_ins:
            self.stand_ins[id(place.module)] = make()
        self.changes.append(functools.partial(place.put, self.stand_ins[id(place.module)]))

    def prepare(self, **arguments: Any) -> Iterator[StandIn]:
        """Makes the stand-ins, and yields those that the model will call."""
        alone = dict(self.survey.tables)
        for place in self.survey.collections:
            inner = tables_of(place)
            moves = inner and all(each.path in alone for each in inner)
            if place.parent and moves and is_replaceable(place.module):
                tables = {
                    each.name: _table_stand_in(
                        alone.pop(each.path).module, self.names[each.path], arguments
                    )
                    for each in inner
                }
                make = functools.partial(_collection_stand_in, place.module, tables, arguments)
                self._replace(place, make)
        for path, place in alone.items():
            make = functools.partial(_table_stand_in, place.module, self.names[path], arguments)
            self._replace(place, make)
        yield from self.stand_ins.values()
        for module, weights, names in self.packed.values():
            kernels = _quantised.stand_in_kernels(module, weights, names, **arguments)
            self.changes.append(functools.partial(_quantised.install_kernels, module, kernels))
            yield from kernels

    def finish(self) -> None:
        for change in self.changes:
            change()


def _restorations(
    place: Place, made: dict[int, nn.Module], weights: dict[str, nn.Parameter]
) -> Iterator[Change]:
    module = place.module
    if _quantised.is_offloaded(module):
        yield functools.partial(_quantised.install_originals, module, *module.tbes.originals())
    elif isinstance(module, _offloaded.Offloaded):
        if not place.parent:
            raise ValueError("a module cannot replace itself: restore the model that it is in")
        if id(module) not in made:
            is_table = isinstance(module, _offloaded.OffloadedTable)
            made[id(module)] = module.original(weights) if is_table else module.original()
        yield functools.partial(place.put, made[id(module)])


def move_back(model: nn.Module) -> None:
    made: dict[int, nn.Module] = {}
    weights: dict[str, nn.Parameter] = {}
    places = Place("", model).below()
    changes = [change for place in places for change in _restorations(place, made, weights)]
    if not changes:
        raise ValueError("the model has no module that offload() has moved")
    for change in changes:
        change()
