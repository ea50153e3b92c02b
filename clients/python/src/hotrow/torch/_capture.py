"""Whether a CUDA graph is being captured."""

import torch
from torch import Tensor


def is_capturing(device: torch.device) -> bool:
    """Of a GPU's current stream. PyTorch's public functions would take several microseconds."""
    if device.index == torch._C._cuda_getDevice():
        return bool(torch._C._cuda_isCurrentStreamCapturing())
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


def in_capture(like: Tensor) -> bool:
    return like.is_cuda and is_capturing(like.device)


def refuse_capture(what: str) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{what} cannot be captured in a CUDA graph, whose replays would give old rows: attach "
            "the module on the GPU, or look up first and capture the rest of the model"
        )
