"""PyTorch's select."""

import torch
from method import Call, torch_device


def topk(gpu: bool, segments: int, length: int, k: int, ordered: bool) -> Call:
    """The largest k of each row of normally distributed float32 scores."""
    scores = torch.randn(segments, length, device=torch_device(gpu))
    return Call(lambda: torch.topk(scores, k, sorted=ordered), gpu=gpu)
