"""Draws 400 MB batches from a tensor in memory, and times gathering and freeing each one.

Needs Linux and 3 GB of memory. PyTorch is timed too if it is installed.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tensorlib as tl

ROWS, COLUMNS, BATCH_ROWS = 30_000, 10_000, 10_000


def resident_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def measure(name: str, gather: Callable[[np.ndarray], object], batches: int) -> list[float]:
    """Prints the median times, and returns the resident memory while each batch is alive."""
    generator = np.random.default_rng(0)
    gathering, freeing, resident = [], [], []
    for _ in range(batches):
        rows = generator.integers(ROWS, size=BATCH_ROWS)
        start = time.perf_counter()
        batch = gather(rows)
        gathering.append(time.perf_counter() - start)
        resident.append(resident_mb())
        start = time.perf_counter()
        del batch
        freeing.append(time.perf_counter() - start)
    gathered, freed = statistics.median(gathering), statistics.median(freeing)
    print(f"{name:<10} {gathered * 1e3:>8.1f} ms {freed * 1e3:>8.3f} ms {freed / gathered:>9.2%}")
    return resident


def main() -> None:
    data = tl.rand(ROWS, COLUMNS, dtype=tl.float32)
    print(f"Batches of {BATCH_ROWS:,} random rows of {COLUMNS:,} float32\n")
    print(f"{'':<10} {'gather':>11} {'free':>11} {'share':>9}")
    measure("NumPy", lambda rows: data.numpy()[rows], 10)
    if importlib.util.find_spec("torch"):
        import torch

        shared = torch.from_dlpack(data)
        measure("PyTorch", lambda rows: shared.index_select(0, torch.from_numpy(rows)), 10)

    before = resident_mb()
    resident = measure("tensorlib", lambda rows: data[rows], 100)
    last = time.perf_counter()
    while resident_mb() > before + 50 and time.perf_counter() < last + 10:
        time.sleep(0.1)
    print(f"\nResident memory: {before:,.0f} MB before,")
    print(f"{min(resident):,.0f} to {max(resident):,.0f} MB over {len(resident)} batches,")
    print(f"{resident_mb():,.0f} MB {time.perf_counter() - last:.1f} s after the last.")


if __name__ == "__main__":
    main()
