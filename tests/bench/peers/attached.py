"""Lookups from Python on the CPU, attached and in process, against the case's empty daemon."""

import functools
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
from method import Absent, Call

import hotrow

DIM = 128
BATCHES = 8

# The package finds libhotrow beside the daemon, which is beside this folder.
os.environ["PATH"] = f"{Path(__file__).parent.parent}{os.pathsep}{os.environ['PATH']}"

Tables = list[list[int]]  # the rows and the ids a bag of each


def weights(rows: int) -> Any:
    """Small integers, whose sums are exact in any order. It repeats a block, which is quicker."""
    block = np.random.default_rng(rows).integers(-8, 8, (min(rows, 1021), DIM)).astype(np.float16)
    return np.resize(block, (rows, DIM))


@functools.cache
def served(socket: str, rows: int) -> str:
    """The name of the daemon's table of that many rows. A case has no two tables of one size."""
    client, values = hotrow.Client(socket), weights(rows)
    client.create(name := f"rows{rows}", DIM, rows, row_type="float16")
    for start in range(0, rows, 1 << 16):
        piece = values[start : start + (1 << 16)]
        client.update(name, np.arange(start, start + len(piece)), piece)
    return name


def random_rows(socket: str, rows: int, ids: int, attach: bool) -> Call:
    draws = itertools.cycle(np.random.default_rng(0).integers(rows, size=(4096, ids)))
    if not attach:
        own = weights(rows)
        return Call(lambda: own.take(next(draws), axis=0))
    table = served(socket, rows)
    tables = hotrow.Client(socket).attach(table)
    return Call(lambda: tables.rows(table, next(draws), dtype="float16"))


def batches(tables: Tables, samples: int) -> list[tuple[Any, Any]]:
    """Ids and lengths. A bag is a fixed expansion of one id, drawn from a Zipf law of 1.05."""
    import torch

    random = np.random.default_rng(0)
    parts = []
    for rows, bag in tables:
        chances = np.arange(1, rows + 1) ** -1.05
        ranks = random.choice(rows, (BATCHES, samples, 1), p=chances / chances.sum())
        ids = (ranks * bag + np.arange(bag)) * 2654435761 % rows
        parts.append(ids.reshape(BATCHES, -1).astype(np.int32))
    lengths = torch.tensor([bag for _, bag in tables], dtype=torch.int32).repeat_interleave(samples)
    return [(torch.from_numpy(ids), lengths) for ids in np.hstack(parts)]


def check(output: Any, tables: Tables, ids: Any) -> None:
    """The first sample of the first table, and the last of the last."""
    first, last = weights(tables[0][0]), weights(tables[-1][0])
    ends = first[ids[: tables[0][1]].numpy()], last[ids[-tables[-1][1] :].numpy()]
    if not np.array_equal([output[0, :DIM], output[-1, -DIM:]], [end.sum(0) for end in ends]):
        raise Absent("its result is wrong")


def collection(socket: str, tables: Tables, samples: int, attach: bool) -> Call:
    import torch

    import hotrow.torch as ht

    keys = [f"t{number}" for number in range(len(tables))]
    module = ht.EmbeddingBagCollection(
        [
            ht.EmbeddingBagConfig(name=key, num_embeddings=rows, embedding_dim=DIM)
            for key, (rows, _) in zip(keys, tables, strict=True)
        ],
        dtype=torch.float16,
        client=hotrow.Client(socket),
        table_names=[served(socket, rows) for rows, _ in tables],
        attach=attach,
    )
    inputs = [ht.KeyedJaggedTensor(keys, ids, lengths=n) for ids, n in batches(tables, samples)]
    check(module(inputs[0]).values(), tables, inputs[0].values())
    turns = itertools.cycle(inputs)
    return Call(lambda: module(next(turns)))


def fbgemm(tables: Tables, samples: int) -> Call:
    """On one thread, as a gather is, and without its bounds check."""
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference

    torch.set_num_threads(1)
    half, host = inference.SparseType.FP16, inference.EmbeddingLocation.HOST
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", rows, DIM, half, host) for rows, _ in tables],
        device="cpu",
        output_dtype=half,
        bounds_check_mode=inference.BoundsCheckMode.NONE,
    )
    module.initialize_weights()
    for (stored, _), (rows, _) in zip(module.split_embedding_weights(), tables, strict=True):
        stored.copy_(torch.from_numpy(weights(rows).view(np.uint8)))
    inputs = [
        (ids, torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0)))
        for ids, lengths in batches(tables, samples)
    ]
    check(module(*inputs[0]), tables, inputs[0][0])
    turns = itertools.cycle(inputs)
    return Call(lambda: module(*next(turns)))
