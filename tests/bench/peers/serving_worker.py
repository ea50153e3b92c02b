"""What a worker of the cases model/* measures. Each result is checked against FBGEMM's."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from dlrm import DENSE, Dlrm
from method import Absent, torch_device
from serving_tables import DEVICE, Fbgemm, Hotrow, bag_lengths, draw_ids, read_tables
from torch import Tensor

import hotrow

PEER = "FBGEMM"
TURN_CALLS = 8  # that one way makes before the other has its turn
DRAWN_SAMPLES = 1 << 17
MOST_DRAWN_BATCHES = 512
WARMING_SAMPLES = 2048
UPDATE_ROWS = 1000
DRAWN_UPDATES = 250

Timer = Callable[[Tensor], tuple[float, Tensor]]  # from ids to microseconds and the result


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    wait = torch.cuda.current_stream().synchronize
    wait()
    start = time.perf_counter()
    result = call(*arguments)
    wait()
    return (time.perf_counter() - start) * 1e6, result


def check(ours: Tensor, theirs: Tensor) -> None:
    """The two add a bag's rows in different orders, so their last bits may differ."""
    error, size = (ours.float() - theirs.float()).abs().max(), theirs.float().abs().max()
    if not 0 < size < torch.inf or not error <= size / 256:
        raise ValueError(f"a result differs from FBGEMM's by {error}, among values up to {size}")


class Graph:
    """The whole model, captured; or only its lookup."""

    def __init__(
        self, tables: Hotrow | Fbgemm, ids: Tensor, samples: int, whole: bool = True
    ) -> None:
        with torch.random.fork_rng([0]):
            torch.manual_seed(0)
            self.model = Dlrm(torch.nn.Identity()).to(DEVICE, torch.float16)
            dense = torch.rand(samples, DENSE, device=DEVICE, dtype=torch.float16)
        self.model.tables = tables
        self.ids = ids.clone()
        self.inputs = dense, tables.arguments(self.ids, bag_lengths(samples))
        run = self.model if whole else lambda _, sparse: tables(sparse).values()
        run(*self.inputs)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.scores: Tensor = run(*self.inputs)

    def time(self, ids: Tensor) -> tuple[float, Tensor]:
        self.ids.copy_(ids)
        return timed(self.graph.replay)[0], self.scores


class Worker:
    """`tables` is resident or cached, and a `way` is attached, captured, by request or FBGEMM."""

    def __init__(self, rank: int, socket: str, configuration: str) -> None:
        torch_device(gpu=True)
        torch.set_grad_enabled(False)
        torch.manual_seed(rank)
        self.rank = rank
        self.client = hotrow.Client(socket)
        self.tables = {name: read_tables(configuration, name) for name in ("resident", "cached")}
        self.module = functools.cache(self._module)
        self.module("resident", PEER)
        if rank == 0:
            self.module("cached", PEER)
        self.updates = self._draw_updates() if rank == 1 else []
        Graph(self.module("resident", PEER), next(self._batches(1)), 1)  # loads the libraries

    def _module(self, tables: str, way: str) -> Hotrow | Fbgemm:
        if way == PEER:
            return Fbgemm(self.tables[tables])
        return Hotrow(self.tables[tables], self.client, attach=way != "by request")

    def _batches(self, samples: int) -> Iterator[Tensor]:
        """None comes twice."""
        count = min(DRAWN_SAMPLES // samples, MOST_DRAWN_BATCHES)
        while True:
            yield from draw_ids(self.tables["resident"], count, samples)

    def _race(self, way: str, make: Callable[[str], Timer], samples: int, seconds: float) -> object:
        """Both ways take the same batches, by turns. The first turn is a warm-up."""
        timers, times = {PEER: make(PEER)}, dict[str, Any]({PEER: [], way: []})
        try:
            timers[way] = make(way)
        except Absent as error:
            times[way] = str(error)
        batches, end = self._batches(samples), None
        while not times[PEER] or time.monotonic() < (end or 0):
            turn, last = list(itertools.islice(batches, TURN_CALLS)), {}
            for name, timer in timers.items():
                for ids in turn:
                    microseconds, last[name] = timer(ids)
                    if end:
                        times[name].append(microseconds)
            check(last.get(way, last[PEER]), last[PEER])
            end = end or time.monotonic() + seconds
        return times

    def time_steps(self, tables: str, way: str, samples: int, seconds: float) -> object:
        def make(name: str) -> Timer:
            return Graph(self.module(tables, name), next(self._batches(samples)), samples).time

        return self._race(way, make, samples, seconds)

    def _lookup_timer(self, tables: str, samples: int, way: str) -> Timer:
        if way == "captured":
            ids = next(self._batches(samples))
            return Graph(self.module(tables, "attached"), ids, samples, whole=False).time
        module, lengths = self.module(tables, way), bag_lengths(samples)

        def timer(ids: Tensor) -> tuple[float, Tensor]:
            microseconds, result = timed(module.lookup, *module.arguments(ids, lengths))
            return microseconds, result if way == PEER else result.values()

        return timer

    def time_lookups(self, tables: str, way: str, samples: int, seconds: float) -> object:
        make = functools.partial(self._lookup_timer, tables, samples)
        return self._race(way, make, samples, seconds)

    def _hits_and_ids(self) -> Any:
        counters = self.client.stats()["tables"]
        cached = [counters[table.name] for table in self.tables["cached"] if table.cache_rows]
        return np.sum([(each["hits"], each["ids"]) for each in cached], axis=0)

    def warm_cache(self, way: str) -> float:
        """Fills both caches, and gives the percentage of hits that ours then has."""
        timers = [self._lookup_timer("cached", WARMING_SAMPLES, name) for name in (PEER, way)]
        batches = self._batches(WARMING_SAMPLES)
        lines = sum(table.cache_rows for table in self.tables["cached"])
        # Some 50 of a sample's ids miss, so the first stretch brings three rows for each line.
        count = max(lines // 16 // WARMING_SAMPLES, 2)
        for stretch in (count, count // 2):
            before = self._hits_and_ids()
            for ids in itertools.islice(batches, stretch):
                for timer in timers:
                    timer(ids)
        hits, asked = self._hits_and_ids() - before
        return float(100 * hits / asked)

    def capture(self, way: str, samples: int) -> int:
        """Makes the graph for `serve`. Gives the tables' GPU memory; the daemon's counts once."""
        tables, peer = self.module("resident", way), self.module("resident", PEER)
        self.samples = samples
        self.drawn = list(itertools.islice(self._batches(samples), DRAWN_SAMPLES // samples))
        self.graph = Graph(tables, self.drawn[0], samples)
        self.reference = Graph(peer, self.drawn[0], samples)
        if way == PEER:
            return int(peer.lookup.weights_dev.nbytes)
        stats = self.client.stats()
        own = sum(stats["tables"][table.name]["gpu_bytes"] for table in self.tables["resident"])
        overhead = stats["memory"]["gpu_scratch_bytes"] + stats["memory"]["gpu_bookkeeping_bytes"]
        return int(own + overhead) if self.rank == 0 else 0

    def serve(self, seconds: float) -> float:
        """Samples a second. It serves before and after too, so that the other workers are busy."""
        wait, batches, rates = (
            torch.cuda.current_stream().synchronize,
            itertools.cycle(self.drawn),
            [],
        )
        for spell in (seconds / 4, seconds, seconds / 8):
            start, steps = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < spell or not steps:
                self.graph.ids.copy_(next(batches))
                self.graph.graph.replay()
                wait()
                steps += 1
            rates.append(steps * self.samples / elapsed)
        check(self.graph.scores, self.reference.time(self.graph.ids)[1])
        return rates[1]

    def _draw_updates(self) -> list[tuple[str, Any, Any]]:
        """Of the largest tables in turn. Rows keep their values, so the checks still hold."""
        most = max(len(table.rows) for table in self.tables["resident"])
        largest = itertools.cycle(t for t in self.tables["resident"] if len(t.rows) == most)
        updates = []
        for table in itertools.islice(largest, DRAWN_UPDATES):
            ids = np.random.default_rng().choice(most, UPDATE_ROWS, replace=False)
            updates.append((table.name, ids, table.rows[ids]))
        return updates

    def write(self, rate: float, seconds: float) -> float:
        """Gives the rows a second."""
        start, count = time.perf_counter(), max(round(seconds * rate / UPDATE_ROWS), 1)
        for number, update in zip(range(1, count + 1), itertools.cycle(self.updates)):
            self.client.update(*update)
            time.sleep(max(start + number * UPDATE_ROWS / rate - time.perf_counter(), 0))
        return count * UPDATE_ROWS / (time.perf_counter() - start)
