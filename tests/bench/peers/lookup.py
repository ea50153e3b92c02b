"""PyTorch's lookups."""

import torch
from method import Call, torch_device
from torch.nn import functional


def embedding(gpu: bool, rows: int, dim: int, ids: int, bag: int) -> Call:
    """Fresh random ids of a float16 table: a row each if `bag` is 1, and else summed in bags."""
    device = torch_device(gpu)
    table = torch.empty(rows, dim, dtype=torch.float16, device=device).uniform_(-1, 1)
    drawn = torch.empty(ids, dtype=torch.int64, device=device)
    offsets = torch.arange(0, ids, bag, device=device)

    def run() -> torch.Tensor:
        if bag == 1:
            return functional.embedding(drawn, table)
        return functional.embedding_bag(drawn, table, offsets, mode="sum")

    return Call(run, prepare=lambda: drawn.random_(rows), gpu=gpu)
