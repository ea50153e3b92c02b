"""Search by a matrix product and a selection, in PyTorch and in NumPy."""

from method import Call, torch_device


def matmul_topk(
    gpu: bool, rows: int, dim: int, queries: int, k: int, dtype: str = "float16"
) -> Call:
    """The k highest dot products, sorted."""
    import torch

    device = torch_device(gpu)
    table = torch.empty(rows, dim, dtype=getattr(torch, dtype), device=device).uniform_(-1, 1)
    vectors = torch.empty(queries, dim, dtype=table.dtype, device=device).uniform_(-1, 1)
    return Call(lambda: torch.topk(vectors @ table.T, k), gpu=gpu)


def masked_topk(gpu: bool, rows: int, dim: int, queries: int, k: int) -> Call:
    """The same among the rows in each query's quarter of the categories, and below its price."""
    import torch

    device = torch_device(gpu)
    table = torch.empty(rows, dim, dtype=torch.float16, device=device).uniform_(-1, 1)
    vectors = torch.empty(queries, dim, dtype=torch.float16, device=device).uniform_(-1, 1)
    categories = torch.randint(100, (rows,), device=device)
    prices = torch.rand(rows, device=device)
    wanted = torch.rand(queries, 100, device=device) < 0.25
    bounds = torch.full((queries, 1), 0.44, device=device)

    def search() -> object:
        passed = wanted[:, categories] & (prices < bounds)
        return torch.topk((vectors @ table.T).masked_fill_(~passed, -torch.inf), k)

    return Call(search, gpu=gpu)


def matmul_argpartition(rows: int, dim: int, queries: int, k: int) -> Call:
    """The k highest dot products with a float32 table, unsorted."""
    import numpy as np

    random = np.random.default_rng(1)
    table = random.random((rows, dim), dtype=np.float32)
    table -= 0.5
    vectors = random.random((queries, dim), dtype=np.float32) - 0.5
    return Call(lambda: np.argpartition(vectors @ table.T, -k, axis=1)[:, -k:])
