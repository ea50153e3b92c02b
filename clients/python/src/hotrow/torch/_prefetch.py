"""Fetches the rows of the next batch while this one is served."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ._stand_in import Identity, StandIn

Batch = TypeVar("Batch")


def prefetched(
    batches: Iterable[Batch],
    module: StandIn,
    inputs: Callable[[Batch], Any] = lambda batch: batch,
) -> Iterator[Batch]:
    """Yields each batch while the daemon fetches the rows of the next.

    `inputs` picks what `module` will be called with: one object, or a tuple of its arguments. The
    prefetch serves the call that gets those very objects, which must not change meanwhile.
    """
    waiting: list[tuple[Batch, Identity]] = []

    def forget_oldest() -> None:
        module._ahead.pop(waiting.pop(0)[1], None)

    try:
        for batch in batches:
            picked = inputs(batch)
            arguments = picked if isinstance(picked, tuple) else (picked,)
            waiting.append((batch, module._prefetch(arguments)))
            if len(waiting) > 1:
                yield waiting[0][0]
                forget_oldest()
        if waiting:
            yield waiting[0][0]
    finally:
        while waiting:
            forget_oldest()
