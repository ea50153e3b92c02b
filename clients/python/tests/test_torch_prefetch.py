"""`prefetched`, on the CPU and on a GPU."""

import pytest
from conftest import eventually
from modules import Collection, ht, moved, needs_gpu, nn, requests, same, torch

import hotrow


@pytest.mark.parametrize("device", ["cpu by request", "cuda by request"], indirect=True)
def test_the_next_batch_is_prefetched(client: hotrow.Client, device: str) -> None:
    collection = Collection(client, cache_rows=128)
    batches = [collection.batch() for _ in range(5)]
    served = []
    for batch in ht.prefetched(batches, collection.ours):
        served.append(batch)
        collection.check(batch)
        eventually(lambda: client.stats()["tickets"] == int(len(served) < 5))
    assert served == batches

    for number, batch in enumerate(ht.prefetched(batches, collection.ours)):
        if number == 1:
            client.close()
            collection.check(batch)
        if number == 3:
            break
    eventually(lambda: client.stats()["tickets"] == 0)
    assert list(ht.prefetched([], collection.ours)) == []


def test_a_prefetched_batch_sees_updates_and_its_own_faults(
    client: hotrow.Client, device: str
) -> None:
    ours = moved(nn.Embedding(10, 2), client)
    batches = ht.prefetched([torch.tensor([i]) for i in (1, 2, 99, 2)], ours)
    next(batches)
    client.update("0", [2], [[5, 6]])
    assert ours(next(batches)).tolist() == [[5, 6]]
    faulty = next(batches)
    with pytest.raises(hotrow.OutOfBounds, match="99"):
        ours(faulty)
    assert ours(next(batches)).tolist() == [[5, 6]]


def test_a_batch_that_changes_after_its_prefetch(client: hotrow.Client, device: str) -> None:
    collection = Collection(client, weighted=True)
    batches = [collection.batch(), collection.batch()]
    for number, batch in enumerate(ht.prefetched(batches, collection.ours)):
        (batch.weights() if number else batch.values()).remainder_(2)
        collection.check(batch)
    theirs = nn.Embedding(10, 2)
    ours = moved(theirs, client)
    for ids in ht.prefetched([torch.tensor([1]), torch.tensor([2])], ours):
        ids += 1
        same(ours(ids), theirs(ids))
    eventually(lambda: client.stats()["tickets"] == 0)


@needs_gpu
@pytest.mark.parametrize("ahead", [False, True])
def test_the_daemon_fetches_only_very_many_misses(client: hotrow.Client, ahead: bool) -> None:
    theirs = nn.Embedding(200_000, 8, device="cuda")
    small = moved(theirs, client, prefix="small/", cache_rows=1024, attach=True)
    whole = moved(theirs, client, prefix="whole/", placement="resident", attach=True)
    method = "prefetch" if ahead else "lookup"

    def asked(module: nn.Module, size: int) -> int:
        before, batches = requests(client, method), list(torch.randint(200_000, (32, size)).cuda())
        for ids in ht.prefetched(batches, module) if ahead else batches:
            same(module(ids), theirs(ids))
        return requests(client, method) - before

    assert asked(small, 10_000) == asked(whole, 100_000) == 0
    assert (28 if ahead else 1) <= asked(small, 100_000) < 32
    assert asked(small, 10_000) == 0
