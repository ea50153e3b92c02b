"""PyTorch modules whose tables are in hotrowd. For inference: no gradient reaches a table."""

from ._keyed import EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor
from ._modules import Embedding, EmbeddingBag, EmbeddingBagCollection, prefetched
from ._offload import offload
from ._pins import pin, unpin

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "offload",
    "pin",
    "prefetched",
    "unpin",
]
