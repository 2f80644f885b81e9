"""Loading and saving other libraries' files, beside those libraries."""

from collections.abc import Iterator
from pathlib import Path

from files import MANY_WORK, ONE_WORK, load_once
from libraries import (
    FETCH_MEMORY,
    LIBRARIES,
    MANY,
    NPY,
    NPZ,
    ONE,
    OTHER_LOADERS,
    SAFETENSORS,
    saver,
)
from operands import PYTORCH
from race import OURS
from results import Point, timed


def _load(work: str, data: str, floors: dict[str, float]) -> Iterator[Point]:
    for peer, floor in floors.items():
        names = [OURS, peer, *OTHER_LOADERS] if peer == SAFETENSORS else [OURS, peer]
        suffix = LIBRARIES[peer].suffix
        yield load_once(f"{work} from `{suffix}`", names, data, floor, suffix)


def foreign_load(folder: Path) -> Iterator[Point]:
    return _load(ONE_WORK, ONE, {SAFETENSORS: 3, PYTORCH: 2.5})


def numpy_load(folder: Path) -> Iterator[Point]:
    return _load(ONE_WORK, ONE, {NPY: 0, NPZ: 0})


def foreign_many(folder: Path) -> Iterator[Point]:
    return _load(MANY_WORK, MANY, {SAFETENSORS: 2.2, NPZ: 5, PYTORCH: 3})


def foreign_save(folder: Path) -> Iterator[Point]:
    peers = [SAFETENSORS, NPZ, PYTORCH]
    for work, data, floor, names in [
        (MANY_WORK, MANY, 1.5, peers),
        (ONE_WORK, ONE, 0.95, [*peers, NPY]),
    ]:
        for peer in names:
            path = folder / f"a{LIBRARIES[peer].suffix}"
            bare = "data = data['x']\n" if peer == NPY else ""
            found = {
                OURS: saver(OURS, data, path, bare + FETCH_MEMORY),
                peer: saver(peer, data, path, FETCH_MEMORY),
            }
            yield timed(f"{work} to `{path.suffix}`", found, floor, rounds=5, fresh=True)


ROWS = {
    "foreign-load": foreign_load,
    "numpy-load": numpy_load,
    "foreign-many": foreign_many,
    "foreign-save": foreign_save,
}
