"""How a peer is timed: the method of harness/measure.c, which also supplies its constants."""

import time
from collections.abc import Callable
from dataclasses import dataclass


class Absent(Exception):
    """The peer cannot run here. The message says why."""


@dataclass
class Call:
    """What a peer's function returns, once it has made its inputs."""

    run: Callable[[], object]
    prepare: Callable[[], object] = lambda: None  # before each call, and not timed
    gpu: bool = False  # it puts work on PyTorch's current CUDA stream
    wall_clock: bool = False  # part of that work is the host's, so events would miss it
    once: bool = False  # it takes many seconds, so one call is timed, with no warm-up


@dataclass
class Method:
    warmup_ms: float
    repeat_ms: float
    estimate_calls: int
    least_repeats: int
    most_calls: int
    repeats_per_wall_repeat: int
    flush_bytes: int

    def calls(self, budget_ms: float, call_us: float, least: int) -> int:
        return min(max(int(budget_ms * 1e3 / call_us), least), self.most_calls)


def torch_device(gpu: bool) -> str:
    """The name of the device for a PyTorch peer."""
    import torch

    if gpu and not torch.cuda.is_available():
        raise Absent("this PyTorch has no GPU")
    return "cuda" if gpu else "cpu"


class HostClock:
    def __init__(self, call: Call) -> None:
        self.call = call

    def settle(self) -> None:
        """Brings the device to the state in which every call finds it."""

    def wait(self) -> None:
        """Returns when the call's work is done."""

    def wall_us(self) -> float:
        self.call.prepare()
        self.settle()
        self.wait()
        start = time.perf_counter()
        self.call.run()
        self.wait()
        return (time.perf_counter() - start) * 1e6


class GpuClock(HostClock):
    def __init__(self, call: Call, flush_bytes: int) -> None:
        import torch

        super().__init__(call)
        self.cuda = torch.cuda
        self.flush = torch.zeros(flush_bytes // 4, device="cuda")
        self.start = torch.cuda.Event(enable_timing=True)
        self.stop = torch.cuda.Event(enable_timing=True)

    def settle(self) -> None:
        self.flush.sum()

    def wait(self) -> None:
        self.cuda.synchronize()

    def events_us(self) -> float:
        self.call.prepare()
        self.settle()
        self.start.record()
        self.call.run()
        self.stop.record()
        self.wait()
        return float(self.start.elapsed_time(self.stop)) * 1e3


def measure(call: Call, method: Method) -> dict[str, object]:
    clock = GpuClock(call, method.flush_bytes) if call.gpu else HostClock(call)
    first = [clock.wall_us()]
    if call.once:
        return {"warmups": 0, "times_us": first, "walls_us": first}
    start = time.perf_counter()
    for _ in range(method.estimate_calls):
        clock.wall_us()
    repeat_us = (time.perf_counter() - start) * 1e6 / method.estimate_calls
    warmups = method.calls(method.warmup_ms, repeat_us, 0)
    count = method.calls(method.repeat_ms, repeat_us, method.least_repeats)

    if isinstance(clock, GpuClock) and not call.wall_clock:
        times = [clock.events_us() for _ in range(warmups + count)][warmups:]
        walls = [clock.wall_us() for _ in range(0, count, method.repeats_per_wall_repeat)]
    else:
        times = walls = [clock.wall_us() for _ in range(warmups + count)][warmups:]
    return {"warmups": warmups, "times_us": times, "walls_us": walls}
