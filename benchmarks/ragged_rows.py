"""Rows of different lengths: padding a batch, saving and loading, and packing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from limits import limit, memcpy
from operands import IMPORTS, NUMPY, PYTORCH, filled
from race import OURS, Contestant, race
from results import Point, speed, timed


def rows_of_tokens(count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.cumsum([0, *np.random.default_rng(0).integers(1, 513, count).tolist()])
    return filled(offsets[-1], "int32"), offsets


def _with_rows(count: int, setup: str) -> str:
    return f"from ragged_rows import *\nvalues, offsets = rows_of_tokens({count})\n{setup}\n"


RAGGED = "r = tl.Ragged(values, offsets)"
TABLE = """
import pyarrow as pa
table = pa.table({"input_ids": pa.ListArray.from_arrays(offsets.astype(np.int32), values)})
"""

WITH_NUMPY = """
arrays = np.split(values, offsets[1:-1])
def padded(rows):
    picked = [arrays[row] for row in rows.tolist()]
    dense = np.zeros((len(picked), max(map(len, picked))), np.int32)
    for place, row in enumerate(picked):
        dense[place, : len(row)] = row
    return dense
"""
WITH_PYTORCH = """
from torch.nn.utils.rnn import pad_sequence
tensors = list(map(torch.from_numpy, np.split(values, offsets[1:-1])))
def padded(rows):
    return pad_sequence([tensors[row] for row in rows.tolist()], True)
"""
WITH_AWKWARD = """
import awkward as ak
lists = ak.unflatten(values, np.diff(offsets))
def padded(rows):
    picked = lists[rows]
    dense = ak.pad_none(picked, int(ak.max(ak.num(picked))), clip=True)
    return ak.to_numpy(ak.fill_none(dense, np.int32(0)))
"""
# Each call gets other rows, as in training, so that it does not find them in the cache.
BATCHES = """
import itertools
batches = list(np.random.default_rng(1).integers(100_000, size=(4000, 256)))
endless = itertools.cycle(batches)
"""


def pad(folder: Path) -> Iterator[Point]:
    found = {
        name: Contestant(
            IMPORTS[library],
            "padded(rows=next(endless))",
            _with_rows(100_000, setup + BATCHES),
            result="as_array(padded(rows=batches[0]))",
        )
        for name, library, setup in [
            (OURS, OURS, f"{RAGGED}\npadded = r.padded"),
            ("a NumPy loop", NUMPY, WITH_NUMPY),
            ("`pad_sequence`", PYTORCH, WITH_PYTORCH),
            ("Awkward", NUMPY, WITH_AWKWARD),
        ]
    }
    yield timed("256 random rows of 1 to 512 int32, gathered and padded", found, 8, rounds=15)


WITH_ARROW = """
def round_trip(path):
    with pa.OSFile(path, "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    with pa.OSFile(path) as file:
        return pa.ipc.open_file(file).read_all()
"""
# pickle gets the values and offsets, which it takes far more quickly than a list of rows.
WITH_PICKLE = """
import pickle
def round_trip(path):
    with open(path, "wb") as file:
        pickle.dump((values, offsets), file, 5)
    with open(path, "rb") as file:
        return pickle.load(file)
"""
WITH_OURS = """
def round_trip(path):
    tl.save(r, path)
    return tl.load(path)
"""


def ragged_file(folder: Path) -> Iterator[Point]:
    call = f"round_trip({str(folder / 'rows')!r})"
    found = {
        name: Contestant(
            IMPORTS[OURS if name == OURS else NUMPY],
            call,
            _with_rows(1_000_000, f"from libraries import clear\n{setup}"),
            prepare=f"clear({str(folder)!r})",
            result=f"np.testing.assert_equal(checksum({call}.values), checksum(values))"
            * (name == OURS),
        )
        for name, setup in [
            (OURS, RAGGED + WITH_OURS),
            ("Arrow IPC", TABLE + WITH_ARROW),
            ("pickle", WITH_PICKLE),
        ]
    }
    yield timed("Save 1M such rows, and load them into memory", found, 1.1, rounds=5)


WITH_TRL = """
datasets.disable_progress_bars()
dataset = datasets.Dataset(table, fingerprint="rows")
"""


def pack(folder: Path) -> Iterator[Point]:
    """TRL packs 1,000 rows at a time. It gains nothing from larger batches."""
    found = {
        OURS: Contestant(
            IMPORTS[OURS],
            "packed.append(tl.pack(r, 2048))",
            _with_rows(1_000_000, f"{RAGGED}\npacked = []"),
            figure="100 * (1 - len(values) / packed.pop().values.size)",
        ),
        "TRL's `pack_dataset`": Contestant(
            "import datasets\nfrom trl import pack_dataset",
            "packed = pack_dataset(dataset, 2048, 'bfd')",
            _with_rows(1_000_000, TABLE + WITH_TRL),
        ),
    }
    turns = race(found | limit(memcpy, 4 * 256_500_000 * 4), rounds=3, fresh=True)
    yield speed("1M such rows into rows of 2,048", turns, 10)
    yield Point("The share of padding in those", {OURS: turns[OURS].figure}, "%", ceiling=1)


ROWS = {"pad": pad, "ragged-file": ragged_file, "pack": pack}
