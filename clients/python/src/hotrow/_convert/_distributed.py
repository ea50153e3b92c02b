"""The folders of `torch.distributed.checkpoint`, a saved shard at a time, with no process group."""

import itertools
import math
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.distributed import checkpoint
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from ._conversion import Conversion, Options
from ._pytorch import convert_checkpoint

_METADATA_CLASSES = {
    "torch.distributed.checkpoint.metadata": {
        "BytesStorageMetadata",
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    },
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "torch": {"Size"} | {name for name, each in vars(torch).items() if type(each) is torch.dtype},
    "collections": {"OrderedDict"},
    "pathlib": {"PosixPath"},
}


class _MetadataUnpickler(pickle.Unpickler):
    """PyTorch reads the metadata as any pickle, which would run the code that it names."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.removesuffix("._local")  # where Python 3.13 has pathlib's classes
        if name not in _METADATA_CLASSES.get(module, ()):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")
        return super().find_class(module, name)


class _Block(checkpoint.DefaultLoadPlanner):
    """Where the reader puts the shards of some rows."""

    def __init__(self, rows: torch.Tensor) -> None:
        super().__init__()
        self.rows = rows

    def lookup_tensor(self, index: Any) -> torch.Tensor:
        return self.rows


def _blocks(reader: Any, name: str, stored: Any) -> Iterator[torch.Tensor]:
    """A shard is read whole, so the blocks end where the shards do."""
    edges = sorted({0} | {chunk.offsets[0] for chunk in stored.chunks if chunk.sizes.numel()})
    for start, end in itertools.pairwise([*edges, stored.size[0]]):
        size = torch.Size([end - start, *stored.size[1:]])
        offsets = torch.Size([start] + [0] * (len(size) - 1))
        wanted = checkpoint.ChunkStorageMetadata(offsets, size)
        items = create_read_items_for_chunk_list(name, stored, [wanted])
        if sum(math.prod(item.lengths) for item in items) != size.numel():
            raise ValueError(f"its shards do not cover its rows {start} to {end - 1}")
        block = _Block(torch.empty(size, dtype=stored.properties.dtype))
        reader.read_data(checkpoint.LoadPlan(items), block).wait()
        yield block.rows


def read_distributed(source: Path, options: Options) -> Conversion:
    options.allow_only(["tensor"], source, "a distributed checkpoint")
    if not (source / ".metadata").exists():
        raise ValueError(
            f"{source} lacks its hidden file .metadata: it was not saved or copied whole"
        )
    reader = checkpoint.FileSystemReader(source)
    try:
        with open(source / ".metadata", "rb") as file:
            metadata = _MetadataUnpickler(file).load()
        reader.set_up_storage_reader(metadata, True)
        stored = metadata.state_dict_metadata
        entries = {
            name: torch.empty(each.size, dtype=each.properties.dtype, device="meta")
            if isinstance(each, checkpoint.TensorStorageMetadata)
            else None
            for name, each in stored.items()
        }
    except Exception as error:
        raise ValueError(f"cannot read {source}/.metadata: {error}") from None
    return convert_checkpoint(
        source, entries, options.tensor, lambda name: _blocks(reader, name, stored[name])
    )
