"""A daemon with several devices."""

import asyncio
from collections.abc import Iterator

import numpy as np
import pytest

import hotrow
from hotrow import _cuda

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module")
def served(daemon_backend: str) -> Iterator[hotrow.Client]:
    with hotrow.serve(backend=daemon_backend, devices=[0, 0], gpu_memory="256M") as client:
        client.create("items", 3, 4)
        client.update("items", range(4), ROWS)
        yield client


@pytest.fixture(scope="module")
def daemon_backend(daemon) -> str:
    with hotrow.Client(daemon.socket) as client:
        return client.hello()["backend"]


def requests(client: hotrow.Client) -> np.ndarray:
    return np.array([device["requests"] for device in client.stats()["devices"]])


@pytest.mark.parametrize("device", [0, 1])
def test_each_call_runs_on_the_device_that_it_names(served: hotrow.Client, device: int) -> None:
    before = requests(served)
    feature = hotrow.Feature("items", [2])
    assert (served.rows("items", [2], device=device) == ROWS[2]).all()
    assert (served.lookup(feature, device=device).outputs[0] == ROWS[2]).all()
    assert (served.lookup(served.prefetch(feature, device=device)).outputs[0] == ROWS[2]).all()
    assert served.topk("items", 1, [1.0, 1.0, 1.0], device=device).ids[0, 0] == 3
    assert served.select([1.0, 5.0], 1, device=device).indices[0, 0] == 1
    assert list(requests(served) - before) == [6 * (device == 0), 6 * (device == 1)]


def test_a_device_that_the_daemon_lacks_is_refused(served: hotrow.Client) -> None:
    async def read() -> None:
        async with hotrow.AsyncClient(served.socket) as client:
            await client.rows("items", [2], device=2)

    assert len(served.hello()["devices"]) == 2
    with pytest.raises(hotrow.errors.BadRequest, match="the daemon has 2 devices"):
        asyncio.run(read())
    with pytest.raises(hotrow.errors.BadRequest, match="the daemon has 2 devices"):
        served.alloc(1, device=2)


def test_a_module_finds_its_gpu_by_uuid(
    served: hotrow.Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or served.hello()["backend"] != "cuda":
        pytest.skip("PyTorch has no GPU")
    from hotrow.torch import Embedding

    def read(client: hotrow.Client) -> int:
        module = Embedding(4, 3, client=client, table="items", attach=False).cuda()
        assert (module(torch.tensor([1, 3]).cuda()).cpu().numpy() == ROWS[[1, 3]]).all()
        return client.stats()["memory"]["gpu_buffer_bytes"]

    assert served.hello()["devices"][1]["uuid"] == _cuda.device_uuid(0)
    with monkeypatch.context() as patch, hotrow.Client(served.socket) as client:
        patch.setattr(_cuda, "device_uuid", lambda _: "GPU-other")
        with pytest.warns(UserWarning, match="does not serve cuda:0, which is GPU-other"):
            assert read(client) == 0
    with hotrow.Client(served.socket) as client:
        assert read(client) > 0
