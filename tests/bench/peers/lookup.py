"""PyTorch's lookups."""

import contextlib
import itertools
import mmap
from pathlib import Path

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


def host_table(rows: int, block: torch.Tensor) -> torch.Tensor:
    """A table on huge pages, as hotrow's are. It repeats `block`, which is quicker to make."""
    copies = -(-rows // len(block))
    memory = mmap.mmap(-1, copies * block.numel() * block.element_size(), flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    table = torch.frombuffer(memory, dtype=block.dtype).view(copies, *block.shape)
    table.copy_(block)
    return table.flatten(0, 1)[:rows]


def host_bags(
    gpu: bool, threads: int, tables: list[list[int]], dim: int, samples: int, ids_path: str
) -> Call:
    """Sums bags on the CPU, and copies the result to the GPU from pinned memory.

    Each table is given as its rows and its ids a bag. The file holds batches of int64 ids, each
    with the tables one after another.
    """
    device = torch_device(gpu)
    torch.set_num_threads(threads)
    block = torch.empty(1024, dim, dtype=torch.float16).uniform_(-1, 1)
    weights = [host_table(rows, block) for rows, _ in tables]
    offsets = [torch.arange(samples) * bag for _, bag in tables]
    counts = [samples * bag for _, bag in tables]
    ids = torch.frombuffer(bytearray(Path(ids_path).read_bytes()), dtype=torch.int64)
    batches = itertools.cycle([batch.split(counts) for batch in ids.split(sum(counts))])
    staged = torch.empty(len(tables), samples, dim, dtype=torch.float16, pin_memory=gpu)
    out = torch.empty_like(staged, device=device)

    def run() -> None:
        for i, drawn in enumerate(next(batches)):
            staged[i] = functional.embedding_bag(drawn, weights[i], offsets[i], mode="sum")
            out[i].copy_(staged[i], non_blocking=True)

    return Call(run, gpu=gpu, wall_clock=True)
