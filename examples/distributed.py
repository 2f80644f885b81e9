"""Standardises a dataset that is larger than the memory of all the workers together.

Needs ``pip install 'dask[distributed,array]'`` and 2.5 GB in the temporary folder.
"""

import sys
import tempfile
import time
from pathlib import Path

WORKERS, WORKER_BYTES = 2, 500_000_000
ROWS, COLUMNS, CHUNK_ROWS = 1_200_000, 256, 16_000


def main() -> None:
    import dask
    import dask.array as da
    import numpy as np
    from distributed import Client

    import tensorlib.dask

    cluster = {"n_workers": WORKERS, "threads_per_worker": 1, "memory_limit": WORKER_BYTES}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(**cluster, host="127.0.0.1", dashboard_address="127.0.0.1:0"),
    ):
        raw, standard = Path(folder, "raw.tl"), Path(folder, "standard.tl")
        start = time.perf_counter()
        noise = da.random.default_rng(0).random(
            (ROWS, COLUMNS), np.float32, chunks=(CHUNK_ROWS, COLUMNS)
        )
        tensorlib.dask.save(noise * np.arange(1, COLUMNS + 1, dtype=np.float32), raw)
        print(
            f"{noise.nbytes / 1e9:.1f} GB of data, {WORKERS * WORKER_BYTES / 1e9:.1f} GB of memory"
        )

        # Computing these first lets each chunk go as soon as it has been used.
        x = tensorlib.dask.load(raw)
        mean, std = dask.compute(x.mean(0, "f8"), x.std(0, "f8"))
        tensorlib.dask.save((x - mean.astype("f4")) / std.astype("f4"), standard)

        z = tensorlib.dask.load(standard)
        mean, std = dask.compute(z.mean(0, "f8"), z.std(0, "f8"))
        np.testing.assert_allclose([mean + 1, std], 1, atol=1e-4)
        print(f"After {time.perf_counter() - start:.0f} s, in {z.npartitions} shards,")
        print("every column has mean 0 and standard deviation 1.")


# This file's name would hide Dask's package of that name, here and in the workers.
sys.path[:] = [
    entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent
]

if __name__ == "__main__":
    main()
