"""How every kernel is compiled: serial, free of the GIL, and cached on disk."""

import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

# Numba's cache notices changes to a kernel's own file only. Kernels call into no other files than these.
_SHARED = ("vision/simd.py", "vision/products.py")
_STAMP = zlib.crc32(b"".join(Path(__file__).parent.joinpath(name).read_bytes() for name in _SHARED))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use."""
    function.__qualname__ += f"_{_STAMP:08x}"  # the cache's file name
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy")
    try:
        compiled.enable_caching()
    except RuntimeError:  # a read-only install with no home folder
        with suppress(OSError, RuntimeError):
            numba.config.CACHE_DIR = str(_private_temporary_folder())  # type: ignore[attr-defined]
            compiled.enable_caching()
    return compiled


def _private_temporary_folder() -> Path:
    """A folder that only this user can write to: the cache holds code that we will run."""
    if not hasattr(os, "getuid"):
        raise PermissionError("the owner of a folder cannot be checked here")
    folder = Path(tempfile.gettempdir(), f"detect-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder
