"""Ties a model to the generations of its tables, so that it never reads another model's rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from torch import nn

from .. import errors
from .._types import NewTable
from ._stand_in import StandIn
from ._weights import Description

Generations: TypeAlias = Mapping[str, int | NewTable] | int | NewTable


def generations_of(tables: Iterable[str], described: Mapping[str, Description]) -> dict[str, int]:
    try:
        return {table: described[table]["generation"] for table in tables}
    except KeyError as error:
        raise errors.NotFound(f'there is no table "{error.args[0]}"') from None


def check_generations(generations: Mapping[str, int], wanted: Generations) -> None:
    for table, generation in generations.items():
        if isinstance(wanted, Mapping) and table not in wanted:
            raise ValueError(f'if_generation has no entry for the model\'s table "{table}"')
        given = wanted[table] if isinstance(wanted, Mapping) else wanted
        number = given.generation if isinstance(given, NewTable) else given
        if isinstance(number, bool) or not hasattr(number, "__index__"):
            raise TypeError(f"a generation is an integer or a NewTable, not {number!r}")
        if number != generation:
            raise errors.Conflict(f'table "{table}" has generation {generation}, not {number}')


def _stand_ins(model: nn.Module) -> list[StandIn]:
    if found := [module for module in model.modules() if isinstance(module, StandIn)]:
        return found
    raise ValueError("the model has no module of hotrow.torch")


def pin(model: nn.Module, if_generation: Generations | None = None) -> dict[str, int]:
    """Makes the model raise `Conflict` once one of its tables has been replaced.

    It pins the generations that the tables have now, and returns them by name. They must be those
    of `if_generation`, if that is given: a mapping by name, such as `load_all` and `rename` give,
    or one generation for all. After an error the pins are as they were.
    """
    modules = _stand_ins(model)
    # One listing, so that all are from before a rename, or all from after it.
    listings = {module.client.socket: module.client for module in modules}
    described = {socket: client.tables() for socket, client in listings.items()}
    pins = [generations_of(each._table_names(), described[each.client.socket]) for each in modules]
    if if_generation is not None:
        for generations in pins:
            check_generations(generations, if_generation)
    for module, generations in zip(modules, pins, strict=True):
        module._pin(generations)
    return {table: generation for generations in pins for table, generation in generations.items()}


def unpin(model: nn.Module) -> None:
    """Lets the model read whichever tables have its names."""
    for module in _stand_ins(model):
        module._pin({})
