"""Reads a wide CSV file and saves each episode's slices in a file of its own.

Each row is a time step, and holds an input and a label for every member of a batch in every
episode. The slices are strided views of one tensor. tensorlib saves what they show, whereas
torch.save stores all of the tensor with each. It is compared if it is installed.
"""

import argparse
import importlib.util
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorlib as tl

BATCH, EPISODES = 50, 150


def write_csv(path: Path, steps: int) -> None:
    rng = np.random.default_rng(0)
    shape = (steps, BATCH, EPISODES)
    table = np.stack([rng.standard_normal(shape), rng.integers(0, 10, shape)], axis=2)
    np.savetxt(path, table.reshape(steps, -1), "%.6g", ",")


def episode(data: Any, number: int) -> tuple[Any, Any]:
    """Inputs of (sequence, batch, 1) and labels of (sequence, batch). Neither is a copy."""
    return data[:, :, 0, number].unsqueeze(2), data[:, :, 1, number]


def round_trip(
    name: str, data: Any, save: Callable[[Any, Path], None], load: Callable[[Path], Any]
) -> None:
    save_seconds = load_seconds = nbytes = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for number in range(EPISODES):
            path, slices = Path(folder, f"episode-{number}"), episode(data, number)
            start = time.perf_counter()
            save(slices, path)
            saved = time.perf_counter()
            loaded = load(path)
            load_seconds += time.perf_counter() - saved
            save_seconds += saved - start
            nbytes += path.stat().st_size
            path.unlink()  # or PyTorch's would fill a small disk
            if not all(np.array_equal(*pair) for pair in zip(loaded, slices, strict=True)):
                raise SystemExit(f"{name}: episode {number} came back different")
    print(
        f"{name:<10}{1000 * save_seconds:>9,.1f} ms{1000 * load_seconds:>9,.1f} ms"
        f"{nbytes / 1e6:>10,.1f} MB{nbytes / data.nbytes:>12.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="rows in the CSV file")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "episodes.csv")
        write_csv(path, arguments.steps)
        start = time.perf_counter()
        table = tl.read_csv(path, dtype=tl.float32)
        print(
            f"read {table.shape[0]:,} x {table.shape[1]:,} values, {path.stat().st_size / 1e6:.1f} "
            f"MB of CSV, in {1000 * (time.perf_counter() - start):.1f} ms"
        )
    data = table.view(-1, BATCH, 2, EPISODES)
    print(f"viewed as (sequence, batch, 2, episodes) = {data.shape}: {data.nbytes / 1e6:.1f} MB\n")

    print(f"{'':<10}{'save':>12}{'load':>12}{'all files':>13}{'of the data':>13}")
    round_trip("tensorlib", data, tl.save, tl.load)
    if not arguments.no_torch and importlib.util.find_spec("torch"):
        import torch

        round_trip("PyTorch", torch.from_dlpack(data), torch.save, torch.load)
    print(f"\nall {EPISODES} episodes came back identical")


if __name__ == "__main__":
    main()
