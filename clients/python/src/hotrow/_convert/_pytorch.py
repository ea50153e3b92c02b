"""The files of `torch.save`, and the choice of tables that every checkpoint shares."""

import contextlib
import pickle
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from .._buffers import bfloat16
from ._conversion import PIECE_VALUES, Conversion, Options, listing

_CONTAINERS = (Mapping, list, tuple)


class _Packed(torch.Tensor):  # type: ignore[misc]
    """Is unpickled in place of TorchRec's tensors of 4 and 2 bits, whose bytes are `elem`."""

    elem: torch.Tensor

    @classmethod
    def __torch_dispatch__(cls, *arguments: Any, **keywords: Any) -> Any:
        return NotImplemented


def _load(source: Path) -> Any:
    packed = [(_Packed, f"torchrec.tensor_types.UInt{bits}Tensor") for bits in (2, 4)]
    can_rename = torch.__version__ >= (2, 6)
    with torch.serialization.safe_globals(packed) if can_rename else contextlib.nullcontext():
        return torch.load(source, "cpu", weights_only=True, mmap=zipfile.is_zipfile(source))


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        inner = list(value.items())
    elif isinstance(value, _CONTAINERS) and any(
        isinstance(each, (*_CONTAINERS, torch.Tensor)) for each in value
    ):
        inner = list(enumerate(value))
    else:
        yield name or "weight", value.elem if isinstance(value, _Packed) else value
        return
    for key, each in inner:
        yield from _flatten(each, f"{name}.{key}" if name else str(key))


def _to_numpy(piece: torch.Tensor) -> Any:
    if piece.dtype == torch.bfloat16:
        return piece.view(torch.int16).numpy().view(bfloat16)
    narrow = piece.is_floating_point() and piece.itemsize == 1
    return (piece.float() if narrow else piece).numpy()


def _pieces(name: str, blocks: Iterable[torch.Tensor]) -> Iterator[NDArray[Any]]:
    try:
        for block in blocks:
            step = max(PIECE_VALUES // max(block.shape[1:].numel(), 1), 1)
            for start in range(0, max(len(block), 1), step):
                yield _to_numpy(block[start : start + step])
    except Exception as error:  # A damaged file fails in many ways.
        raise ValueError(f"cannot read {name}: {error}") from None


def convert_checkpoint(
    source: Path,
    entries: Mapping[str, Any],
    wanted: str | None,
    blocks: Callable[[str], Iterable[torch.Tensor]],
) -> Conversion:
    """Takes the tables, and whatever may be their ids. `blocks` gives an entry's rows in order."""
    tensors = {
        name: value
        for name, value in entries.items()
        if isinstance(value, torch.Tensor) and value.dtype != torch.bool and not value.is_complex()
    }
    tables = [name for name, tensor in tensors.items() if tensor.dim() == 2]
    if not tables or (wanted and wanted not in tables):
        known = ", ".join(tables) or "none"
        raise ValueError(f"{source} has no 2-D tensor {wanted or 'of numbers'} (it has: {known})")
    if wanted:  # with the scales and biases that TorchRec may keep beside it
        tables = [
            name for name in tables if name in (wanted, f"{wanted}_qscale", f"{wanted}_qbias")
        ]
    heights = {tensors[name].shape[:1] for name in tables}
    ids = [
        name
        for name, tensor in tensors.items()
        if tensor.shape in heights and not tensor.is_floating_point() and not tensor.is_quantized
    ]
    conversion = Conversion({name: _pieces(name, blocks(name)) for name in tables + ids})
    if ids:
        conversion.notes.append(f"may be ids, which load takes with --ids-tensor: {listing(ids)}")
    if left := [name for name in entries if name not in conversion.tensors]:
        conversion.notes.append(f"left out: {listing(left)}")
    return conversion


def read_pytorch(source: Path, options: Options) -> Conversion:
    options.allow_only(["tensor"], source, "a PyTorch file")
    try:
        saved = _load(source)
    except pickle.UnpicklingError:
        raise ValueError(
            f"{source} is damaged or holds more than weights, and reading that could run its code: "
            "save model.state_dict()"
        ) from None
    except Exception as error:
        raise ValueError(f"cannot read {source} as a PyTorch file: {error}") from None
    entries = dict(_flatten(saved, ""))

    def blocks(name: str) -> Iterator[torch.Tensor]:
        tensor = entries[name].detach()
        yield tensor.dequantize() if tensor.is_quantized else tensor.to_dense()

    return convert_checkpoint(source, entries, options.tensor, blocks)
