"""The machine's limits: contestants that only move a row's bytes, with libc and on all cores.

Their memory is allocated and touched beforehand, and they check nothing.
"""

import ctypes
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from race import LIMIT, Contestant

Call = Callable[[], object]

THREADS = len(os.sched_getaffinity(0))
_workers = ThreadPoolExecutor(THREADS)
_libc = ctypes.CDLL(None)  # its calls release the GIL
_libc.memchr.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t]


def _resident(nbytes: int) -> np.ndarray:
    return np.ones(nbytes, np.uint8)  # NumPy asks for huge pages


def _shared_out(work: Callable[[int, int], object], total: int) -> Call:
    """Calls ``work(start, size)`` once on each core."""
    size = -(-total // THREADS)
    shares = [(start, min(size, total - start)) for start in range(0, total, size)]

    def run() -> None:
        others = [_workers.submit(work, *share) for share in shares[1:]]
        work(*shares[0])
        for other in others:
            other.result()

    return run


def memcpy(traffic: int) -> Call:
    """For work that reads and writes ``traffic`` bytes in all."""
    source, target = _resident(traffic // 2), _resident(traffic // 2)

    def copy(start: int, size: int) -> None:
        ctypes.memmove(target.ctypes.data + start, source.ctypes.data + start, size)

    return _shared_out(copy, len(source))


def scan(nbytes: int) -> Call:
    """For work that only reads memory."""
    source = _resident(nbytes)

    def search(start: int, size: int) -> None:
        _libc.memchr(source.ctypes.data + start, 0, size)

    return _shared_out(search, nbytes)


def write(folder: str, nbytes: int, files: int = 1, read_back: bool = False) -> Call:
    """New files of ``nbytes`` each. ext4 admits one writer, and is quicker with room reserved."""
    source = _resident(nbytes)

    def run() -> None:
        for number in range(files):
            with open(f"{folder}/plain{number}", "w+b", buffering=0) as file:
                os.posix_fallocate(file.fileno(), 0, nbytes)
                file.write(source)
                if read_back:
                    os.preadv(file.fileno(), [source], 0)

    return run


def read(path: str) -> Call:
    target = _resident(os.path.getsize(path))

    def fill(start: int, size: int) -> None:
        with open(path, "rb", buffering=0) as file:
            os.preadv(file.fileno(), [target[start : start + size]], start)

    return _shared_out(fill, len(target))


def mapping(path: str) -> Call:
    """Maps a file and reads a byte of each page."""

    def run() -> None:
        with (
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as pages,
        ):
            np.frombuffer(pages, np.uint8)[:: mmap.PAGESIZE].max()

    return run


def limit(
    make: Callable[..., Call], *arguments: object, prepare: str = ""
) -> dict[str, Contestant]:
    """The contestant for one of the functions above."""
    setup = f"from libraries import clear, warm\ncall = limits.{make.__name__}(*{arguments})"
    return {LIMIT + make.__name__: Contestant("import limits", "call()", setup, prepare)}
