"""PyTorch modules whose tables are in hotrowd. For inference: no gradient reaches a table."""

from ._collections import EmbeddingBagCollection, EmbeddingCollection
from ._embeddings import Embedding, EmbeddingBag
from ._faults import check
from ._keyed import (
    EmbeddingBagConfig,
    EmbeddingConfig,
    JaggedTensor,
    KeyedJaggedTensor,
    KeyedTensor,
)
from ._offload import offload, restore
from ._pins import pin, unpin
from ._prefetch import prefetched

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "EmbeddingCollection",
    "EmbeddingConfig",
    "JaggedTensor",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "check",
    "offload",
    "pin",
    "prefetched",
    "restore",
    "unpin",
]
