"""Rows of different lengths: padding a batch, saving and loading, and packing."""

import itertools
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import limits
import numpy as np
import pyarrow as pa
import torch
from harness import OURS, Speed, clear, duration, race, race_reads
from torch.nn.utils.rnn import pad_sequence

import tensorlib as tl

LONGEST, BATCH, BATCHES, PACKED = 512, 256, 100, 2048


def _rows(count: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    offsets = np.cumsum([0, *generator.integers(1, LONGEST + 1, count)])
    return generator.integers(50_000, size=offsets[-1], dtype=np.int32), offsets


def _arrow(values: np.ndarray, offsets: np.ndarray) -> pa.Table:
    return pa.table({"input_ids": pa.ListArray.from_arrays(offsets.astype(np.int32), values)})


def pad(folder: Path) -> Speed:
    """Each call gets other rows, as in training, so that it does not find them in the cache."""
    values, offsets = _rows(100_000)
    r, arrays = tl.Ragged(values, offsets), np.split(values, offsets[1:-1])
    tensors, lists = list(map(torch.from_numpy, arrays)), ak.unflatten(values, np.diff(offsets))

    def with_numpy(rows: np.ndarray) -> np.ndarray:
        picked = [arrays[row] for row in rows.tolist()]
        dense = np.zeros((len(picked), max(map(len, picked))), np.int32)
        for place, row in enumerate(picked):
            dense[place, : len(row)] = row
        return dense

    def with_awkward(rows: np.ndarray) -> np.ndarray:
        picked = lists[rows]
        dense = ak.pad_none(picked, int(ak.max(ak.num(picked))), clip=True)
        return ak.to_numpy(ak.fill_none(dense, np.int32(0)))

    ways = {
        OURS: lambda rows: r.padded(rows=rows),
        "pad_sequence": lambda rows: pad_sequence([tensors[row] for row in rows.tolist()], True),
        "NumPy loop": with_numpy,
        "Awkward": with_awkward,
    }
    batches = np.random.default_rng(1).integers(len(r), size=(40, BATCHES, BATCH))
    for way in ways.values():
        np.testing.assert_array_equal(way(batches[0, 0]), with_numpy(batches[0, 0]))
    turns = itertools.cycle(batches)

    def pad_all(way: Any) -> None:
        for rows in next(turns):
            way(rows)

    seconds = race({name: partial(pad_all, way) for name, way in ways.items()}, rounds=9)
    work = f"{BATCH} random rows of 1 to {LONGEST} int32, out of 100,000, gathered and padded"
    return Speed(work, {name: s / BATCHES for name, s in seconds.items()}, [*ways][1:], 8)


def _save_arrow(table: pa.Table, path: Path) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def _load_arrow(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def _save_pickle(obj: Any, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(obj, file, 5)


def _load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def ragged_file(folder: Path) -> Speed:
    """pickle gets the values and offsets, which it takes far more quickly than a list of rows."""
    values, offsets = _rows(1_000_000)
    saves = {
        OURS: partial(tl.save, tl.Ragged(values, offsets), folder / "a.tl"),
        "Arrow IPC": partial(_save_arrow, _arrow(values, offsets), folder / "a.arrow"),
        "pickle": partial(_save_pickle, (values, offsets), folder / "a.pickle"),
    }
    loads = {
        OURS: partial(tl.load, folder / "a.tl"),
        "Arrow IPC": partial(_load_arrow, folder / "a.arrow"),
        "pickle": partial(_load_pickle, folder / "a.pickle"),
    }
    saving = race(saves, 7, partial(clear, folder))
    clear(folder)
    for save in saves.values():
        save()
    assert np.array_equal(tl.load(folder / "a.tl").values, values)
    loading = race_reads(loads, 7, folder)
    parts = "; ".join(f"{n} {duration(saving[n])} + {duration(loading[n])}" for n in saves)
    work = f"save, and load into memory, 1M rows of 1 to {LONGEST} int32 ({parts})"
    return Speed(work, {name: saving[name] + loading[name] for name in saves}, [*saves][1:], 1.2)


def pack(folder: Path) -> Speed:
    """TRL packs 1,000 rows at a time. It gains nothing from larger batches."""
    import datasets
    from trl import pack_dataset

    datasets.disable_progress_bars()
    values, offsets = _rows(1_000_000)
    r = tl.Ragged(values, offsets)
    dataset = datasets.Dataset(_arrow(values, offsets), fingerprint="rows")
    peers = {"TRL": partial(pack_dataset, dataset, PACKED, "bfd")}
    fullness = len(values) / tl.pack(r, PACKED).values.size
    assert fullness > 0.99
    calls = {OURS: partial(tl.pack, r, PACKED), **peers, **limits.memcpy(4 * values.nbytes)}
    work = f"1M rows of 1 to {LONGEST} int32 into rows of {PACKED:,}, {fullness:.3%} full"
    return Speed(work, race(calls, rounds=3), [*peers], 10)


ROWS = {"pad": pad, "ragged-file": ragged_file, "pack": pack}
