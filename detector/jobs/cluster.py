"""Working on photos on a Dask cluster whose machines share our file system."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cv2

from detector.errors import DetectError, UsageError
from detector.jobs.photo import Outcome, PhotoJob
from detector.jobs.plan import Item
from detector.jobs.workers import QUEUED_PER_WORKER, Workers
from detector.media.address import public_name
from detector.media.records import failure

_PATIENCE = 10  # seconds to wait for a scheduler, and then for its first worker


@contextmanager
def on_cluster(job: PhotoJob, address: str) -> Iterator[Workers]:
    """Dask runs again whatever a lost worker held. Only this process publishes, so nothing is doubled."""
    try:
        import distributed
    except ImportError:
        raise UsageError("--cluster needs Dask: install this package with its extra, `detect[cluster]`") from None
    for log in ("distributed", "distributed.client"):  # their faults reach us as exceptions
        logging.getLogger(log).setLevel(logging.CRITICAL)
    name = public_name(address)
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"{name}: no Dask scheduler answers there; check the address and `dask scheduler`") from error

    def start(item: Item) -> Callable[[], Outcome]:
        future = client.submit(_work, shared, item, pure=False)

        def outcome() -> Outcome:
            try:
                return future.result()
            except distributed.KilledWorker:
                return Outcome(failure(item.source, "every worker that tried it died; they may be short of memory"))

        return outcome

    with client:
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError:
            raise UsageError(f"{name}: the scheduler has no workers; start some with `dask worker`") from None
        try:
            shared = client.submit(_received, job, pure=False)  # a task, unlike scattered data, outlives its worker
            if fault := shared.exception():
                raise UsageError(f"{name}: install this version of detect on the scheduler and every worker ({fault})")
            yield Workers(start, QUEUED_PER_WORKER * max(sum(client.nthreads().values()), 2))
        except (distributed.CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError):
            raise DetectError(f"{name}: the scheduler was lost; add --resume to finish the job") from None


def _received(job: PhotoJob) -> PhotoJob:
    return job


def _work(job: PhotoJob, item: Item) -> Outcome:
    cv2.setNumThreads(1)
    for staging in job.staging.values():
        if not staging.is_dir():
            raise DetectError(f"{staging.parents[1]}: a worker cannot see this folder; use a shared file system")
    return job(item)
