"""The Python client, against the daemon that the case has started."""

import itertools

import numpy as np
from method import Call

import hotrow


def lookup(socket: str, table: str, ids: int) -> Call:
    client = hotrow.Client(socket)
    rows = client.tables()[table]["rows"]
    draws = itertools.cycle(np.random.default_rng(0).integers(rows, size=(4096, ids)))
    return Call(lambda: client.lookup(hotrow.Feature(table, next(draws)), dtype="float16"))
