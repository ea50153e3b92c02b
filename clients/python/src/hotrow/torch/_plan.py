"""What a lookup reads: the plan, which is fixed, and the batch, which each call brings.

A graph holds its plan as JSON. clients/torch/plan.cpp reads the same text.
"""

from __future__ import annotations

import functools
import json
from dataclasses import asdict, dataclass
from typing import NamedTuple

from torch import Tensor

from .. import errors
from .._types import Bounds


class Batch(NamedTuple):
    """Flat tensors, in one of three forms.

    - One feature: `ids` and, for bags, `offsets` with the last entry, and `weights`.
    - Jagged bags: `lengths` has `part_count` parts, of which feature i reads `parts[i]`.
    - Rows of several features: feature i has the next `lengths[i]` ids.
    """

    ids: Tensor
    offsets: Tensor | None = None
    lengths: Tensor | None = None
    weights: Tensor | None = None
    parts: tuple[int, ...] = ()
    part_count: int = 0

    @property
    def is_shared_out(self) -> bool:
        """Whether it has the last form, whose lengths are read on the host."""
        return self.lengths is not None and not self.part_count


@dataclass(frozen=True)
class Read:
    """One feature. Either all of a plan's have a `pool`, or none has and their dims are equal."""

    table: str
    dim: int
    pool: str | None = None
    if_generation: int | None = None


@dataclass(frozen=True)
class Plan:
    features: tuple[Read, ...]
    bounds: Bounds = "error"
    attach: bool | None = None
    socket: str | None = None  # by default, that of the process which runs the graph
    reader: int | None = None  # the number of a reader in this process, which has the rest

    @property
    def pooled(self) -> bool:
        return self.features[0].pool is not None

    @functools.cached_property
    def columns(self) -> int:
        dims = [feature.dim for feature in self.features]
        return sum(dims) if self.pooled else dims[0]

    def shape(self, batch: Batch) -> tuple[int, int]:
        """Of the output: bags side by side, or a row for each id."""
        if batch.part_count and batch.lengths is not None:
            return batch.lengths.shape[0] // batch.part_count, self.columns
        if batch.offsets is not None:
            if batch.offsets.shape[0] == 0:
                raise errors.BadRequest(
                    "offsets is empty, but needs one entry more than there are bags"
                )
            return batch.offsets.shape[0] - 1, self.columns
        return batch.ids.shape[0], self.columns

    def counts(self, batch: Batch) -> list[int]:
        """The ids of each feature, in a batch of the last form."""
        counts: list[int] = [] if batch.lengths is None else batch.lengths.tolist()
        if len(counts) != len(self.features) or min(counts) < 0 or sum(counts) != len(batch.ids):
            raise errors.OutOfBounds(f"the lengths do not share {len(batch.ids)} ids out")
        return counts

    def text(self) -> str:
        return json.dumps(
            asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None}),
            separators=(",", ":"),
        )

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(text: str) -> Plan:
        fields = json.loads(text)
        return Plan(**fields | {"features": tuple(Read(**each) for each in fields["features"])})
