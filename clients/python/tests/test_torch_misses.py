"""The choice between a gather and a request for a batch with many misses, on a made-up clock."""

import pytest
from modules import ht

import hotrow

IDS = 400_000


class Host:
    """It stands in for the view too. A request that costs None is refused."""

    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self.now = self.asked = self.missed = 0
        self.misses = ht._misses.Misses(self)
        monkeypatch.setattr(ht._misses, "perf_counter", lambda: self.now)

    def traffic(self) -> tuple[int, int]:
        return self.asked, self.missed

    def requests(self, missing: int, cost: float | None, ahead: bool = False) -> int:
        """Among 64 batches, each of which a gather serves in one second."""

        def gather() -> bool:
            self.now += 1
            self.asked += IDS
            self.missed += missing
            return False

        def request() -> bool:
            if cost is None:
                raise hotrow.TooLarge("too many ids")
            self.now += cost
            return True

        def serve() -> bool:
            if ahead and self.misses.want_prefetch(IDS):
                return True
            choose = self.misses.want_choice(IDS)
            return self.misses.fastest(IDS, gather, request) if choose else gather()

        return sum(serve() for _ in range(64))


def test_the_faster_way_is_taken_and_the_other_tried(monkeypatch: pytest.MonkeyPatch) -> None:
    host = Host(monkeypatch)
    assert host.requests(missing=200_000, cost=0.5) == 62
    assert host.requests(missing=200_000, cost=2) == 2
    assert host.requests(missing=200_000, cost=0.5) == 62
    assert host.requests(missing=200_000, cost=None) == 0
    assert host.requests(missing=40_000, cost=0.5) == 0


def test_only_very_many_misses_are_prefetched(monkeypatch: pytest.MonkeyPatch) -> None:
    host = Host(monkeypatch)
    assert host.requests(missing=200_000, cost=2, ahead=True) == 62
    assert host.requests(missing=40_000, cost=2, ahead=True) == 0
