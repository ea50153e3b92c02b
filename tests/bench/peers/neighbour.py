"""A stand-in for a model: float16 matrix products that keep the GPU busy.

hotrow-perf starts this with a socket as standard input. A line starts the products, and is
answered once they run. The next line stops them, and is answered with their TFLOP/s.
"""

import select
import socket
import time

import torch

SIZE = 4096
BURST = 32


def keep_busy(channel: socket.socket) -> float:
    left, right, product = torch.randn(3, SIZE, SIZE, dtype=torch.float16, device="cuda")

    def queue_burst() -> torch.cuda.Event:
        for _ in range(BURST):
            torch.matmul(left, right, out=product)
        return torch.cuda.current_stream().record_event()

    queue_burst().synchronize()
    start = time.perf_counter()
    running = queue_burst()
    bursts = 1
    channel.sendall(b"busy\n")
    while not select.select([channel], [], [], 0)[0]:
        queued = queue_burst()
        bursts += 1
        running.synchronize()
        running = queued
    running.synchronize()
    return bursts * BURST * 2 * SIZE**3 / (time.perf_counter() - start) / 1e12


def main() -> None:
    with socket.socket(fileno=0) as channel:
        while channel.recv(1):
            speed = keep_busy(channel)
            if channel.recv(1):
                channel.sendall(f"{speed}\n".encode())


if __name__ == "__main__":
    main()
