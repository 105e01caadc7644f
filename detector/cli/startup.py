"""Readying this process for detection. All of it is global state, which a library must leave alone."""

import _thread
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detector.cli.console import announce_compilation


@contextmanager
def starting() -> Iterator[None]:
    """Do the heavy imports in this block. What they make lasts until exit, so the garbage collector skips it."""
    gc.disable()
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` tidies up as Ctrl-C does
        sys.unraisablehook = _repeat_lost_interrupt
        warnings.filterwarnings("ignore", module="PIL")  # we report damaged photos in our own words
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # and share out the cores ourselves
        import cv2

        cv2.setNumThreads(1)
        _load_kernels_without_the_compiler()
        announce_compilation()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _repeat_lost_interrupt(fault: Any) -> None:
    """Python drops a Ctrl-C that lands in a finaliser or a callback from C, of which Dask and Numba run many."""
    if issubclass(fault.exc_type, KeyboardInterrupt):
        threading.Timer(0.02, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(fault)


def _load_kernels_without_the_compiler() -> None:
    """Before it reads a cached kernel, Numba imports all that it could compile, and SciPy: a third of a short run.

    A cached kernel needs only the run-time. A kernel that is not cached goes to the compiler, which imports the rest.
    """
    from numba.core.caching import Cache
    from numba.core.runtime import rtsys

    def load_overload(cache: Any, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)
        return None

    Cache.load_overload = load_overload  # type: ignore[method-assign,assignment]
