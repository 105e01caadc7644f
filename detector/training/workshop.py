"""What every stage of training shares: threads, seeded randomness and a way to show progress."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from detector.cores import usable_cores
from detector.vision.scan import Map

Progress = Callable[[str, int, str], AbstractContextManager[Callable[..., None]]]  # (label, total, unit) → advance
_AHEAD = 64  # results in memory at a time


def silent(label: str, total: int, unit: str) -> AbstractContextManager[Callable[..., None]]:
    return nullcontext(lambda steps=1: None)


@dataclass(frozen=True)
class Workshop:
    seed: int
    spread: Map
    progress: Progress

    def rng(self, purpose: str, *indices: int) -> np.random.Generator:
        """Each piece of work has a generator of its own, so the number of threads changes no result."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *indices])

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """`map` on all threads, in order, in bounded memory."""
        remaining = iter(items)
        while chunk := list(islice(remaining, _AHEAD)):
            yield from self.spread(work, chunk)


@contextmanager
def workshop(seed: int, workers: int | None = None, progress: Progress = silent) -> Iterator[Workshop]:
    workers = workers or usable_cores()
    # Having once freed a block this large, glibc reuses each step's arrays instead of mapping them afresh.
    np.empty(31 << 20, np.uint8)
    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        yield Workshop(seed, pool.map if workers > 1 else map, progress)
