"""Moves a model's tables into the daemon, and back.

A survey decides what can move. The tables are named and uploaded, and the stand-ins made. Only
then, when nothing can fail any more, is the model changed.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable
from typing import Any, TypeVar, get_args

from torch import nn

from ... import errors
from ..._client import Client
from ..._types import Bounds
from .._pins import Generations, check_generations, generations_of
from .._stand_in import StandIn
from .._upload import find_tables, upload_tables
from ._move import Move, move_back
from ._names import Tables
from ._survey import Survey

Model = TypeVar("Model", bound=nn.Module)

_OPTIONS = {
    "row_type",
    "placement",
    "cache_rows",
    "policy",
    "fallback_id",
    "search_copy",
    "remote",
    "host_rows",
}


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


def _patterns(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _warn(message: str, names: Collection[str]) -> None:
    if names:
        warnings.warn(f"{message}: {', '.join(names)}", stacklevel=4)


def _tell(survey: Survey) -> None:
    for reason, paths in survey.left.items():
        _warn(f"left in the model, {reason}", paths)


def _default_bounds(tables: Tables) -> Bounds:
    """A fallback row is for the ids that are out of bounds. Without one they would give zeros."""
    if (fallback_id := tables.options.get("fallback_id")) is None:
        return "error"
    without = [
        table
        for table, described in find_tables(tables.client, tables.weights, {}).items()
        if described.get("options", {}).get("fallback_id") != fallback_id
    ]
    _warn(f"fallback_id has no effect, since tables were there without {fallback_id}", without)
    return "error" if without else "ignore"


def offload(
    model: Model,
    client: Client,
    *,
    prefix: str = "",
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    upload: bool = True,
    replace: bool = False,
    pin: bool = False,
    if_generation: Generations | None = None,
    attach: bool | None = None,
    bounds: Bounds | None = None,
    **options: Any,
) -> Model:
    """Moves the embedding modules inside `model` into the daemon, in place, and returns the model.

    One whose stand-in would give other outputs stays, with a warning that says why. `include` and
    `exclude` choose among the others, by patterns of their paths such as `*.position_*`.

    A table is named `prefix` and then its module's path. New tables appear together, and whole. One
    that is there already must hold the same rows, unless `replace` lets the model's take its place.
    With `upload=False`, or for weights on the meta device, the daemon's tables are used as they
    are, and with `remote=True` joined first. The options are those that `Client.create` gives a
    table. After an error the model is unchanged.

    With `pin`, the model raises `Conflict` once one of its tables has been replaced.
    `if_generation` does the same for generations that the caller names; see `hotrow.torch.pin`.
    `attach` and `bounds` are the modules'. `bounds` is "error", or with a `fallback_id` "ignore".
    """
    _check_arguments(upload, replace, if_generation, options)
    if bounds not in (None, *get_args(Bounds)):
        raise ValueError(f"bounds must be error, warn or ignore, not {bounds!r}")
    if attach and options.get("host_rows"):
        raise errors.NotAttachable("a table with host_rows cannot be attached")
    included = None if include is None else _patterns(include)
    survey = Survey(model, included, _patterns(exclude), bool(options.get("row_type")))
    if not survey.has_embeddings:
        raise ValueError("there is no Embedding, EmbeddingBag or collection to move in the model")
    tables = Tables(client, prefix, upload, options)
    move = Move(survey, tables)
    _tell(survey)
    if if_generation is not None:  # No table that is yet to be made could have it.
        described = find_tables(client, tables.weights, options)
        check_generations(generations_of(tables.weights, described), if_generation)
    generations = tables.generations | upload_tables(client, tables.uploads, options, replace)
    if if_generation is not None:
        check_generations(generations, if_generation)
    bounds = bounds or _default_bounds(tables)
    for stand_in in move.prepare(client=client, attach=attach, bounds=bounds):
        if pin or if_generation is not None:
            for each in stand_in.modules():
                if isinstance(each, StandIn):
                    each._pin(generations)
        stand_in._insist()
    move.finish()
    return model


def restore(model: Model) -> Model:
    """Puts back the modules that `offload` has moved, with the rows that their tables have now.

    It changes the model in place, and returns it. The tables stay. After an error the model is
    unchanged.
    """
    move_back(model)
    return model
