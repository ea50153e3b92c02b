"""Eager lookups among the streams and threads of a GPU."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from modules import Collection, moved, needs_gpu, nn, requests, same, torch

import hotrow

pytestmark = needs_gpu
either_way = pytest.mark.parametrize("attach", [True, False], ids=["attached", "by request"])


@either_way
def test_streams_with_work_queued_get_right_rows(client: hotrow.Client, attach: bool) -> None:
    theirs = nn.Embedding(4096, 64, device="cuda").requires_grad_(False)
    ours = moved(theirs, client, attach=attach)

    def work(seed: int) -> None:
        streams = [torch.cuda.Stream(), torch.cuda.Stream()]
        outputs = []
        for turn in range(20):
            with torch.cuda.stream(streams[turn % 2]):
                ids = torch.zeros(4096, dtype=torch.int64, device="cuda")
                torch.cuda._sleep(1_000_000)
                ids += (torch.arange(4096, device="cuda") + seed + turn) % 4096
                outputs.append((ids, ours(ids)))
        torch.cuda.synchronize()
        for ids, output in outputs:
            same(output, theirs(ids))

    torch.cuda.synchronize()
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(work, [0, 100, 200]))


@pytest.mark.parametrize("device", ["cuda attached", "cuda by request"], indirect=True)
def test_a_jagged_batch_waits_for_no_other_stream_and_reads_nothing_back(
    client: hotrow.Client, device: str
) -> None:
    collection = Collection(client)
    batch = collection.batch()
    collection.check(batch)
    other = torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collection.ours(batch)
        with torch.cuda.stream(other):
            torch.cuda._sleep(500_000_000)
        torch.cuda.set_sync_debug_mode("error")
        try:
            collection.ours(batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert not other.query()
    other.synchronize()


@either_way
def test_a_fault_reaches_only_its_own_thread(client: hotrow.Client, attach: bool) -> None:
    theirs = nn.Embedding(9, 4, device="cuda")
    ours = moved(theirs, client, attach=attach)

    def work(last: int) -> None:
        ids = torch.tensor([1, last], device="cuda")
        for _ in range(200):
            if last < 9:
                same(ours(ids), theirs(ids))
            else:
                with pytest.raises(hotrow.OutOfBounds, match=f"is {last},"):
                    ours(ids)

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, [7, 8, 9, 10]))


def test_a_module_is_attached_where_it_is_moved(client: hotrow.Client) -> None:
    theirs, ids = nn.Embedding(9, 4), torch.tensor([1, 8])
    ours, before = moved(theirs, client, attach=True), requests(client)
    for device in "cuda", "cpu", "cuda":
        for given in ids, ids.cuda():
            same(ours.to(device)(given), theirs(ids).to(device))
    assert requests(client) == before


@pytest.mark.filterwarnings("ignore:CUDA tensors will pass through the host")
def test_a_daemon_without_the_gpu_is_asked_by_request(start_daemon: object) -> None:
    theirs, ids = nn.Embedding(9, 4, device="cuda"), torch.tensor([1, 8], device="cuda")
    ours = moved(theirs, hotrow.Client(start_daemon().socket))
    with pytest.warns(UserWarning, match="does not attach") as said:
        for _ in range(2):
            same(ours(ids), theirs(ids))
    assert sum("does not attach" in str(each.message) for each in said) == 1
    assert not ours.attached


def test_a_callers_gpu_buffer(client: hotrow.Client, items: object) -> None:
    buffer = client.alloc(1 << 20, "gpu")
    ids = buffer.tensor("int64", (3,))
    torch.as_tensor(ids, device="cuda").copy_(torch.tensor([4, 1, 4]))
    torch.cuda.synchronize()
    found = client.lookup(hotrow.Feature("items", ids), out=buffer.tensor("float32", (3, 64), 256))
    output = torch.as_tensor(found.outputs[0], device="cuda")
    del found, ids, buffer
    assert output.tolist() == items[[4, 1, 4]].tolist()
