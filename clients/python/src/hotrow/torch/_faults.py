"""Finds the faults that lookups in graphs have noted, since they may not raise them."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import nn

from . import _operator
from ._reader import Reader, every_reader
from ._stand_in import StandIn


def _readers_of(model: nn.Module) -> Iterator[Reader]:
    for module in model.modules():
        if isinstance(module, StandIn):
            yield module._reader
            yield _operator.reader_for(module._reader.portable_text)
        elif isinstance(graph := getattr(module, "graph", None), torch.fx.Graph):
            for node in graph.nodes:
                if getattr(node.target, "namespace", None) == "hotrow":
                    yield _operator.reader_for(node.args[-1])


def check(model: object = None) -> None:
    """Raises the cause if a lookup in a graph has given NaN since the last check.

    It covers the lookups of `model`. Where it can see none, as in a compiled function or a loaded
    AOTInductor package, and without a model, it covers all of the process. On a GPU it first waits
    for the current stream.
    """
    found = list(_readers_of(model)) if isinstance(model, nn.Module) else []
    faults = [fault for reader in found or every_reader() if (fault := reader.faults.check())]
    if faults:
        raise faults[0]
