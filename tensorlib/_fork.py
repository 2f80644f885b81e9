"""A fork waits for our imports on other threads, or the child would hang on their locks."""

import os
import sys
import time
from _thread import get_ident

_PATIENCE_SECONDS = 5  # the import may in turn be waiting for the thread that forks

# What we may import on first use, besides the standard library.
_PACKAGES = {
    __package__,
    "aiohttp",
    "backports",
    "dask",
    "fsspec",
    "ml_dtypes",
    "numpy",
    "torch",
    "tqdm",
}


def _are_others_importing() -> bool:
    """The import locks tell. Without the GIL, reading others' frames can crash."""
    threads = set()
    for name, reference in sys.modules["_frozen_importlib"]._module_locks.copy().items():
        package = str(name).partition(".")[0]
        if package in _PACKAGES or package in sys.stdlib_module_names:
            threads.add(getattr(reference(), "owner", None))
    others = threads - {None, get_ident()}
    return bool(others and others & sys._current_frames().keys())  # a fork leaves dead owners


def _wait_for_imports() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _are_others_importing() and time.monotonic() < deadline:
        time.sleep(0.001)


os.register_at_fork(before=_wait_for_imports)
