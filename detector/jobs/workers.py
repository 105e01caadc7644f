"""Working on photos in parallel on this machine: threads for a few, processes for many."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from detector.errors import DetectError
from detector.jobs.photo import Outcome, PhotoJob
from detector.jobs.plan import Item

QUEUED_PER_WORKER = 32  # so that one large photo idles nobody; a waiting outcome holds no pixels
_BUNDLE = 8  # photos sent to a process at once: sending each alone costs a tenth of a small photo's time
_WORTH_SPAWNING = 300  # photos: a process that is not forked takes about a second to start


@dataclass(frozen=True)
class Workers:
    start: Callable[[Item], Callable[[], Outcome]]  # returns a function that waits for the outcome
    backlog: int  # how many photos to keep started


def local(job: PhotoJob, count: int, photos: int) -> AbstractContextManager[Workers]:
    """The Python between the kernels holds the GIL, so on small photos only processes fill every core."""
    forks = sys.platform == "linux" and threading.active_count() == 1
    if count > 1 and photos >= max(2 * _BUNDLE * count, 0 if forks else _WORTH_SPAWNING):
        return processes(job, count, "fork" if forks else "spawn")
    return threads(job, count)


@contextmanager
def threads(job: PhotoJob, count: int) -> Iterator[Workers]:
    pool = ThreadPoolExecutor(count, "photo")
    try:
        yield Workers(lambda item: pool.submit(job, item).result, QUEUED_PER_WORKER * count)
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass
class _Bundle:
    items: list[Item] = field(default_factory=list)
    future: Future[list[Outcome]] | None = None


@contextmanager
def processes(job: PhotoJob, count: int, method: str) -> Iterator[Workers]:
    job.detector.detect(np.random.default_rng(0).integers(0, 256, (160, 160), np.uint8))  # compile once, here
    context = multiprocessing.get_context(method)
    stopping = context.RawValue("b", 0)
    pool = ProcessPoolExecutor(min(count, 61) if os.name == "nt" else count, context, _serve, (job, stopping))
    filling = _Bundle()

    def sent(bundle: _Bundle) -> Future[list[Outcome]]:
        bundle.future = bundle.future or pool.submit(_work, bundle.items)
        return bundle.future

    def start(item: Item) -> Callable[[], Outcome]:
        nonlocal filling
        bundle = filling = _Bundle() if filling.future else filling
        place = len(bundle.items)
        bundle.items.append(item)
        if len(bundle.items) == _BUNDLE:
            sent(bundle)
        return lambda: sent(bundle).result()[place]

    try:
        sent(filling)  # forks now, before a progress bar or a video starts threads
        yield Workers(start, QUEUED_PER_WORKER * count)
    except BrokenExecutor:
        raise DetectError("a worker died, perhaps short of memory; add --resume, with fewer --workers") from None
    finally:
        stopping.value = 1
        pool.shutdown(cancel_futures=True)


_assignment: tuple[PhotoJob, Any]  # in a worker process: its job, and the flag that tells it to stop


def _serve(job: PhotoJob, stopping: Any) -> None:
    global _assignment
    _assignment = job, stopping
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the parent does the tidying
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    warnings.filterwarnings("ignore", module="PIL")
    cv2.setNumThreads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """After a `kill -9` nobody else would end this process."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(items: list[Item]) -> list[Outcome]:
    job, stopping = _assignment
    return [job(item) for item in items if not stopping.value]
