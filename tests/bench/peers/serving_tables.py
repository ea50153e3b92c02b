"""The model's tables in hotrowd and in FBGEMM, and batches in the form that suits each."""

import configparser
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from dlrm import BAG_IDS, DIM, NAMES, draw_bags
from method import Absent
from torch import Tensor, nn

import hotrow
import hotrow.torch as ht

DEVICE = "cuda"
CACHE_WAYS = 32  # FBGEMM's


@dataclass
class Table:
    name: str  # in the daemon
    path: str
    rows: Any  # its file, mapped
    cache_rows: int  # 0 if it is resident


def read_tables(configuration: str, placement: str) -> list[Table]:
    """Among the cached tables, the smallest are resident all the same."""
    parser = configparser.ConfigParser()
    parser.read(configuration)
    tables = []
    for key in NAMES:
        name = f"{placement}/{key}" if f"table {placement}/{key}" in parser else f"resident/{key}"
        path, cache_rows = (
            parser[f"table {name}"]["path"],
            parser[f"table {name}"].get("cache_rows"),
        )
        tables.append(Table(name, path, np.load(path, "c"), int(cache_rows or 0)))
    return tables


@functools.cache
def uploaded(path: str) -> Tensor:
    return torch.from_numpy(np.load(path, "c").view(np.uint8)).to(DEVICE)


def draw_ids(tables: list[Table], batches: int, samples: int) -> Tensor:
    """A row of ids for each batch."""
    shapes = zip(tables, BAG_IDS, strict=True)
    bags = [draw_bags(len(each.rows), size, (batches, samples), DEVICE) for each, size in shapes]
    return torch.cat([each.int() for each in bags], dim=1)


def bag_lengths(samples: int) -> Tensor:
    return torch.tensor(BAG_IDS, dtype=torch.int32).repeat_interleave(samples).to(DEVICE)


class Hotrow(nn.Module):
    def __init__(self, tables: list[Table], client: hotrow.Client, attach: bool) -> None:
        super().__init__()
        configs = [
            ht.EmbeddingBagConfig(name=key, num_embeddings=len(table.rows), embedding_dim=DIM)
            for key, table in zip(NAMES, tables, strict=True)
        ]
        self.lookup = ht.EmbeddingBagCollection(
            configs,
            device=DEVICE,
            dtype=torch.float16,
            client=client,
            table_names=[table.name for table in tables],
            attach=attach,
        )
        try:
            self(self.arguments(draw_ids(tables, 1, 1)[0], bag_lengths(1)))
        except hotrow.errors.NotAttachable as error:
            raise Absent(str(error)) from None

    @staticmethod
    def arguments(ids: Tensor, lengths: Tensor) -> tuple[Any, ...]:
        return (ht.KeyedJaggedTensor(NAMES, ids, lengths=lengths),)

    def forward(self, arguments: tuple[Any, ...]) -> Any:
        return self.lookup(*arguments)


class Fbgemm(nn.Module):
    """Without its bounds check, and given offsets, which it would otherwise have to work out."""

    def __init__(self, tables: list[Table]) -> None:
        try:
            from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
        except ModuleNotFoundError:
            raise Absent("fbgemm_gpu is not installed") from None
        super().__init__()
        half, location = inference.SparseType.FP16, inference.EmbeddingLocation
        places = [location.MANAGED_CACHING if t.cache_rows else location.DEVICE for t in tables]
        self.lookup = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", len(t.rows), DIM, half, place) for t, place in zip(tables, places, strict=True)],
            device=torch.empty(0, device=DEVICE).device,
            output_dtype=half,
            bounds_check_mode=inference.BoundsCheckMode.NONE,
            cache_sets=-(-sum(table.cache_rows for table in tables) // CACHE_WAYS),
            uvm_host_mapped=True,
        )
        self.lookup.initialize_weights()
        for (stored, _), table in zip(self.lookup.split_embedding_weights(), tables, strict=True):
            stored.copy_(uploaded(table.path))

    @staticmethod
    def arguments(ids: Tensor, lengths: Tensor) -> tuple[Any, ...]:
        return ids, nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))

    def forward(self, arguments: tuple[Any, ...]) -> Any:
        return ht.KeyedTensor(NAMES, [DIM] * len(NAMES), self.lookup(*arguments))
