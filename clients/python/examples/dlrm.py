"""A DLRM-style model served by several worker processes from one daemon.

    hotrowd --gpu-memory 16G &
    python dlrm.py                                           # the DLRM-v2 shape, on a GPU
    python dlrm.py --max-rows 1000 --batch 64 --batches 8    # on any machine

The same workers serve the same batches three ways, and must give the same scores: each with its own
tables; with one resident copy in the daemon; and with a cache of a tenth of the rows, prefetched.
"""

import argparse
import copy
import itertools
import json
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from threading import BrokenBarrierError
from typing import Any

import torch
from torch import Tensor, nn

import hotrow
from hotrow.torch import EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor, offload, prefetched

# fmt: off
ROWS = [40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10,
        2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36]
BAG_IDS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
# fmt: on
NAMES = [f"t{i}" for i in range(len(ROWS))]
DIM = 128
DENSE = 13

Batch = tuple[Tensor, "Sparse"]


class Sparse(KeyedJaggedTensor):
    """Also cut up by feature ahead of time, which spares the workers with their own tables that."""

    def __init__(self, ids: Tensor, lengths: Tensor, offsets: list[Tensor]) -> None:
        super().__init__(NAMES, ids, lengths=lengths)
        pieces = ids.split_with_sizes([len(offsets[0]) * size for size in BAG_IDS])
        self.bags = list(zip(pieces, offsets, strict=True))


class OwnTables(nn.Module):
    """A plain collection of torch.nn.EmbeddingBag tables, with the attributes of TorchRec's."""

    def __init__(self, rows: list[int], **placement: Any) -> None:
        super().__init__()
        self.embedding_bags = nn.ModuleDict()
        for name, count in zip(NAMES, rows, strict=True):
            weight = torch.empty(count, DIM, **placement).uniform_(-0.1, 0.1)
            self.embedding_bags[name] = nn.EmbeddingBag.from_pretrained(weight, mode="sum")

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return [
            EmbeddingBagConfig(name=name, num_embeddings=len(bag.weight), embedding_dim=DIM)
            for name, bag in self.embedding_bags.items()
        ]

    def is_weighted(self) -> bool:
        return False

    def forward(self, sparse: Sparse) -> KeyedTensor:
        tables = self.embedding_bags.values()
        pooled = [table(*bags) for table, bags in zip(tables, sparse.bags, strict=True)]
        return KeyedTensor(NAMES, [DIM] * len(NAMES), torch.cat(pooled, dim=1))


def mlp(*sizes: int) -> nn.Sequential:
    pairs = itertools.pairwise(sizes)
    return nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU())))


class Dlrm(nn.Module):
    pairs: Tensor

    def __init__(self, tables: nn.Module) -> None:
        super().__init__()
        count = len(NAMES) + 1
        below = torch.tril_indices(count, count, -1)
        self.tables = tables
        self.bottom = mlp(DENSE, 512, 256, DIM)
        self.top = mlp(DIM + below.shape[1], 1024, 1024, 512, 256, 1)[:-1]
        self.register_buffer("pairs", below[0] * count + below[1])

    def forward(self, dense: Tensor, sparse: Sparse) -> Tensor:
        pooled = self.tables(sparse).values()
        dense = self.bottom(dense)
        vectors = torch.cat([dense, pooled], dim=1).view(len(dense), -1, DIM)
        products = torch.bmm(vectors, vectors.mT).flatten(1).index_select(1, self.pairs)
        logits: Tensor = self.top(torch.cat([dense, products], dim=1))
        return logits


def draw_bags(rows: int, size: int, shape: tuple[int, int], device: str) -> Tensor:
    """One id from Zipf 1.05, its rank scattered over the table, and hashed to the bag's others."""
    odds = torch.arange(1, rows + 1, device=device, dtype=torch.float64).pow(-1.05).cumsum(0)
    draws = torch.rand(shape, device=device, dtype=torch.float64) * odds[-1]
    first = torch.searchsorted(odds, draws).unsqueeze(2) * 2654435761 % rows
    mixed = (first * 128 + torch.arange(size, device=device)) * 1103515245 % 2147483647
    others = (mixed * mixed >> 13) % rows
    return torch.cat([first, others[..., 1:]], dim=2).flatten(1)


class Worker:
    def __init__(self, rank: int, barrier: Any, options: argparse.Namespace) -> None:
        self.rank, self.barrier, self.options = rank, barrier, options
        self.client = hotrow.Client(options.socket)
        self.rows = [min(rows, options.max_rows) for rows in ROWS]
        device = options.device
        dtype = torch.float16 if device == "cuda" else torch.float32
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.model = Dlrm(OwnTables(self.rows, device=device, dtype=dtype)).to(device, dtype)

        torch.manual_seed(1 + rank)
        shape = options.batches, options.batch
        tables = zip(self.rows, BAG_IDS, strict=True)
        ids = torch.cat([draw_bags(rows, size, shape, device) for rows, size in tables], dim=1)
        sizes = torch.tensor(BAG_IDS, device=device, dtype=torch.int32)
        lengths = sizes.repeat_interleave(options.batch)
        offsets = [torch.arange(options.batch, device=device) * size for size in BAG_IDS]
        dense = torch.rand(*shape, DENSE, device=device, dtype=dtype)
        self.batches = [(dense[i], Sparse(ids[i], lengths, offsets)) for i in range(len(ids))]
        torch.cuda.empty_cache()

    def offloaded(self, prefix: str, cached: bool) -> Dlrm:
        """Each worker uploads some of the tables, and then all use them."""
        small = sum(rows for rows in self.rows if rows < max(self.rows) / 100)
        share = (sum(self.rows) / 10 - small) / (sum(self.rows) - small)
        bags = sorted(self.model.tables.embedding_bags.items(), key=lambda bag: -len(bag[1].weight))
        for name, bag in bags[self.rank :: self.options.workers]:
            where: dict[str, Any] = {"placement": "resident"}
            if cached and len(bag.weight) >= max(self.rows) / 100:
                where = {"cache_rows": max(int(len(bag.weight) * share), 1)}
            part = nn.ModuleDict({name: bag})
            offload(part, self.client, prefix=f"{prefix}tables.embedding_bags.", **where)
        self.barrier.wait()
        model = copy.copy(self.model)
        model._modules = dict(model._modules)
        # By request, so that every batch is prefetched. An attached model reads its own misses.
        attach = False if cached else None
        return offload(model, self.client, prefix=prefix, upload=False, attach=attach)

    def serve(self, model: Dlrm, prefetch: bool = False) -> float:
        """Samples a second, once warm. Each batch's scores are brought to the host."""
        batches: Iterator[Batch] = itertools.cycle(self.batches)
        if prefetch:
            batches = prefetched(batches, model.tables, lambda batch: batch[1])
        with torch.inference_mode():
            scores = model(*next(batches)).cpu()
            expected = self.model(*self.batches[0]).cpu()
            torch.testing.assert_close(
                scores, expected, rtol=1e-2, atol=1e-3 * expected.abs().max().item()
            )
            for seconds in (self.options.seconds / 4, self.options.seconds):
                self.barrier.wait()
                start, served = time.perf_counter(), 0
                while (elapsed := time.perf_counter() - start) < seconds or not served:
                    served += len(model(*next(batches)).cpu())
        self.barrier.wait()
        return served / elapsed


def work(rank: int, barrier: Any, prefix: str, options: argparse.Namespace) -> dict[str, float]:
    try:
        worker = Worker(rank, barrier, options)
        return {
            "own": worker.serve(worker.model),
            "resident": worker.serve(worker.offloaded(f"{prefix}resident/", cached=False)),
            "cached": worker.serve(worker.offloaded(f"{prefix}cached/", cached=True), True),
        }
    except BaseException:
        barrier.abort()
        raise


def run(options: argparse.Namespace) -> dict[str, float]:
    prefix = f"dlrm-{os.getpid()}/"
    client = hotrow.Client(options.socket)
    client.hello()
    # This process has not touched the GPU, so it may fork.
    context = multiprocessing.get_context("fork")
    try:
        with context.Manager() as manager, ProcessPoolExecutor(options.workers, context) as pool:
            barrier = manager.Barrier(options.workers)
            jobs = [pool.submit(work, i, barrier, prefix, options) for i in range(options.workers)]
            jobs.sort(key=lambda job: isinstance(job.exception(), BrokenBarrierError))
            rates = [job.result() for job in jobs]
    finally:
        for table in client.tables():
            if table.startswith(prefix):
                client.drop(table)
    return {way: sum(rate[way] for rate in rates) for way in rates[0]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--socket", help="by default $HOTROW_SOCKET")
    parser.add_argument("--device", choices=["cuda", "cpu"], help="by default the daemon's backend")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--max-rows", type=int, default=5_000_000, help="of a table")
    parser.add_argument("--batch", type=int, default=2048, help="samples")
    parser.add_argument("--batches", type=int, default=256, help="that a worker takes in turn")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measurement")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.device = options.device or hotrow.Client(options.socket).hello()["backend"]
    rates = run(options)
    if options.json:
        print(json.dumps(rates))
        return
    ways = {"own": "own tables", "resident": "one resident copy", "cached": "10% cache, prefetch"}
    for way, title in ways.items():
        print(f"{title:20} {rates[way]:12,.0f} samples/s  {rates[way] / rates['own']:5.2f} x")


if __name__ == "__main__":
    main()
