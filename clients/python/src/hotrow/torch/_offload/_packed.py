"""FBGEMM's inference rows: a float16 scale and bias, the codes, and padding. Or floats, padded."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .._weights import Encoded

BITS = {"int8": 8, "int4": 4, "int2": 2}
FLOATS = {"fp32": torch.float32, "fp16": torch.float16}
HEAD_BYTES = 4
_ROW_TYPES = {"int8": "int8", "int4": "int4", "int2": "int4", "fp32": "float32", "fp16": "float16"}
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
    def __init__(self, packed: Tensor, packing: Packing) -> None:
        super().__init__(packed, len(packed), packing.dim)
        self.packing = packing
        self.row_type = _ROW_TYPES[packing.kind]

    def decode(self, packed: Tensor) -> Tensor:
        return self.packing.decode(packed)

    def keeps_codes_in(self, row_type: str) -> bool:
        return self.packing.kind in BITS and row_type in (self.row_type, "int8")

    def codes(self, packed: Tensor) -> Tensor:
        return torch.cat([self.packing.codes(packed), self.packing.heads(packed).float()], dim=1)

    def uneven_rows(self) -> tuple[Tensor, Tensor]:
        """The ids and the heads of the rows that leave their first or last code unused, as FBGEMM's
        rounded scale may. Their scales and biases cannot be told from their values."""
        if self.packing.kind in FLOATS or self.weight.is_meta:
            none = torch.empty(0, 2, dtype=torch.float16, device="cpu")
            return torch.empty(0, dtype=torch.int64, device="cpu"), none
        spans = (self.packing.codes(rows).aminmax(dim=1) for rows in self.weight.split(_PIECE_ROWS))
        ids = torch.cat([high - low != self.packing.top for low, high in spans]).nonzero().flatten()
        return ids.cpu(), self.packing.heads(self.weight[ids, :HEAD_BYTES]).cpu()
