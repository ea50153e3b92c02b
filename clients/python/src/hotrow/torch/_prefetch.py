"""Fetches the rows of the next batch while this one is served."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch import nn

from ._offload._quantised import is_offloaded, kernel_calls
from ._stand_in import Identity, StandIn

Batch = TypeVar("Batch")


def _lookups(
    module: nn.Module, arguments: tuple[Any, ...]
) -> list[tuple[StandIn, tuple[Any, ...]]]:
    """The stand-ins that a call of the module leads to, each with its inputs."""
    if isinstance(module, StandIn):
        return [(module, arguments)]
    if is_offloaded(module):
        return kernel_calls(module, *arguments)
    raise TypeError(f"prefetched takes a stand-in or an offloaded collection, not {type(module)}")


def prefetched(
    batches: Iterable[Batch],
    module: nn.Module,
    inputs: Callable[[Batch], Any] = lambda batch: batch,
) -> Iterator[Batch]:
    """Yields each batch while the daemon fetches the rows of the next.

    `inputs` picks what `module` will be called with: one object, or a tuple of its arguments. The
    prefetch serves the call that gets those very objects, which must not change meanwhile.
    """
    waiting: list[tuple[Batch, list[tuple[StandIn, Identity]]]] = []

    def forget_oldest() -> None:
        for stand_in, identity in waiting.pop(0)[1]:
            stand_in._ahead.pop(identity, None)

    try:
        for batch in batches:
            picked = inputs(batch)
            arguments = picked if isinstance(picked, tuple) else (picked,)
            lookups = _lookups(module, arguments)
            waiting.append((batch, [(each, each._prefetch(given)) for each, given in lookups]))
            if len(waiting) > 1:
                yield waiting[0][0]
                forget_oldest()
        if waiting:
            yield waiting[0][0]
    finally:
        while waiting:
            forget_oldest()
