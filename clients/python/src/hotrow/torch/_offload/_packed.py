"""FBGEMM's inference rows: a float16 scale and bias, the codes, and padding. Or floats, padded."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .._weights import Encoded

BITS = {"int8": 8, "int4": 4, "int2": 2}
FLOATS = {"fp32": torch.float32, "fp16": torch.float16}
HEAD_BYTES = 4
_PIECE_ROWS = 1 << 14


@dataclass(frozen=True)
class Packing:
    kind: str  # a key of BITS or of FLOATS
    dim: int

    def _shifts(self, device: torch.device) -> Tensor:
        return torch.arange(0, 8, BITS[self.kind], dtype=torch.uint8, device=device)

    @property
    def top(self) -> int:
        return (1 << BITS[self.kind]) - 1

    def codes(self, packed: Tensor) -> Tensor:
        codes = (packed[:, HEAD_BYTES:, None] >> self._shifts(packed.device)) & self.top
        return codes.flatten(1)[:, : self.dim]

    def heads(self, packed: Tensor) -> Tensor:
        """The scale and the bias of each row."""
        return packed[:, :HEAD_BYTES].contiguous().view(torch.float16)

    def decode(self, packed: Tensor) -> Tensor:
        if dtype := FLOATS.get(self.kind):
            return packed[:, : self.dim * dtype.itemsize].contiguous().view(dtype)
        scale, bias = self.heads(packed).float().split(1, dim=1)
        return self.codes(packed) * scale + bias

    def find_heads(self, rows: Tensor) -> Tensor:
        low, high = rows.aminmax(dim=1)
        return torch.stack([(high - low) / self.top, low], dim=1).half()

    def encode(self, rows: Tensor, heads: Tensor | None, packed: Tensor) -> None:
        """Into `packed`, which is zeros."""
        if heads is None:
            data = rows.to(FLOATS[self.kind]).view(torch.uint8)
        else:
            scale, bias = heads.float().split(1, dim=1)
            codes = ((rows - bias) / scale).nan_to_num(0, 0, 0).round().clamp(0, self.top).byte()
            shifts = self._shifts(rows.device)
            joined = (codes.view(len(rows), -1, len(shifts)) << shifts).sum(2, dtype=torch.uint8)
            data = torch.cat([heads.view(torch.uint8), joined], dim=1)
        packed[:, : data.shape[1]] = data


class PackedWeight(Encoded):
    """The daemon quantises a row from its least value to its greatest. That gives the same codes
    if the row uses its first and its last. FBGEMM's rounded scale may leave either unused, and a
    table with such a row is kept as float32, unless its owner chooses a `row_type`.
    """

    def __init__(self, packed: Tensor, packing: Packing) -> None:
        super().__init__(packed, len(packed), packing.dim)
        self.packing = packing
        # The rows that do not use both, whose scales and biases cannot be told from their values.
        self.uneven_ids = torch.empty(0, dtype=torch.int64, device="cpu")
        self.uneven_heads = torch.empty(0, 2, dtype=torch.float16, device="cpu")

    def decode(self, packed: Tensor) -> Tensor:
        return self.packing.decode(packed)

    def survey(self) -> None:
        """Settles `row_type`."""
        packing = self.packing
        if packing.kind in FLOATS:
            self.row_type = str(FLOATS[packing.kind]).removeprefix("torch.")
            return
        if self.weight.is_meta:
            return
        uneven, varied = [], False
        for packed in self.weight.split(_PIECE_ROWS):
            low, high = packing.codes(packed).aminmax(dim=1)
            uneven.append(high - low != packing.top)
            varied = varied or bool((uneven[-1] & (high != low)).any())
        ids = torch.cat(uneven).nonzero().flatten()
        self.uneven_ids, self.uneven_heads = (
            ids.cpu(),
            packing.heads(self.weight[ids, :HEAD_BYTES]).cpu(),
        )
        self.row_type = "float32" if varied else "int8" if packing.kind == "int8" else "int4"
