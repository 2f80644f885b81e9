"""Whole epochs of batches, from memory and from a cold file, and the wait for the first batch."""

from collections.abc import Iterator
from pathlib import Path

from libraries import FETCH_MEMORY, using, warm, write
from operands import IMPORTS, NUMPY, PYTORCH
from race import OURS, Contestant, in_new_interpreter, race
from results import Point, speed, timed

EPOCH = """
rng = np.random.default_rng(0)
a, b = filled({shape}), rng.integers(10, size={shape}[0])
def split(order):
    return (order[start : start + 256] for start in range(0, len(order), 256))
"""
FOR_PYTORCH = """
from torch import from_numpy
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset
x, y = from_numpy(a), from_numpy(b)
whole_batches = BatchSampler(RandomSampler(range(len(x))), 256, drop_last=False)
loader = DataLoader(TensorDataset(x, y), batch_size=None, sampler=whole_batches)
"""
OUR_LOADER = "import tensorlib as tl; ours = tl.batches((a, b), 256, shuffle=True, framework={!r})"
BY_NUMPY, BY_PYTORCH = (
    "for i in split(rng.permutation(len(a)))",
    "for i in split(torch.randperm(len(x)))",
)

# For each kind of batch, the usual ways to make an epoch, and the quickest loops.
USUAL = {
    PYTORCH: {
        "a `DataLoader` of whole batches": "loader",
        "PyTorch `x[i]`": f"((x[i], y[i]) {BY_PYTORCH})",
        "NumPy `x[i]`": f"((from_numpy(a[i]), from_numpy(b[i])) {BY_NUMPY})",
    },
    NUMPY: {"NumPy `x[i]`": f"((a[i], b[i]) {BY_NUMPY})"},
}
TUNED = {
    PYTORCH: {
        "`index_select`": f"((x.index_select(0, i), y.index_select(0, i)) {BY_PYTORCH})",
        "NumPy `take`": f"((from_numpy(a.take(i, 0)), from_numpy(b.take(i))) {BY_NUMPY})",
    },
    NUMPY: {"NumPy `take`": f"((a.take(i, 0), b.take(i)) {BY_NUMPY})"},
}


def _epoch(shape: tuple[int, int], library: str) -> Iterator[Point]:
    setup = EPOCH.format(shape=shape) + FOR_PYTORCH * (library == PYTORCH)
    our_setup = setup + OUR_LOADER.format("torch" if library == PYTORCH else "numpy")
    found = {
        name: Contestant(
            IMPORTS[library],
            f"for batch in {batches}: pass",
            our_setup if name == OURS else setup,
            result=f"sum(int(labels.sum()) for _, labels in {batches})",
        )
        for name, batches in ({OURS: "ours"} | USUAL[library] | TUNED[library]).items()
    }
    turns = race(found, rounds=9)
    usual, tuned = ({n: turns[n] for n in [OURS, *ways[library]]} for ways in (USUAL, TUNED))
    work = f"{shape[0]:,} x {shape[1]} float32 and labels, shuffled, as {library} batches of 256"
    yield speed(work, usual, 1.3)
    yield speed("The same, against tuned loops", tuned)


def epoch(folder: Path) -> Iterator[Point]:
    for shape in [(10_000, 32), (60_000, 784)]:
        for library in (PYTORCH, NUMPY):
            yield from _epoch(shape, library)


FIRST_BATCH = """
import time, tensorlib as tl
def peak():
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1024
before, start = peak(), time.perf_counter()
windows = tl.open({path!r})["x"].unfold(0, 1024, 1)
batch = next(iter(tl.batches(windows, 32, shuffle=True, seed=0)))
print({figure})
"""


def first_batch(folder: Path) -> Iterator[Point]:
    path = write("{'x': filled(100_001_023, 'uint16')}", ".tl", folder)
    first = "From `open` to the first of 100M shuffled windows, with the imports that those cause"
    for work, figure, unit, ceiling in [
        (first, "1000 * (time.perf_counter() - start)", "ms", 20),
        ("Its peak memory", "peak() - before", "MiB", 16),
    ]:
        warm(path)
        script = FIRST_BATCH.format(path=path, figure=figure)
        turns = race({OURS: in_new_interpreter(script)}, rounds=9, fresh=True)
        yield Point(work, {OURS: turns[OURS].figure}, unit, ceiling=ceiling)


STREAMS = {
    OURS: "batches(rows, 256, shuffle='blocks', seed=0)",
    "our own batches in order": "batches(rows, 256)",
    "our own slices of 64 MiB": "(rows[i : i + 16_384] for i in range(0, len(rows), 16_384))",
}


def stream(folder: Path) -> Iterator[Point]:
    path = write("{'x': filled((500_000, 1024))}", ".tl", folder)
    setup = f"forget(path)\n{FETCH_MEMORY}, {FETCH_MEMORY}\n"  # as much as the file
    setup += "rows, batches = tl.open(path)['x'], tl.batches"
    found = {n: using(OURS, path, f"for batch in {way}: pass", setup) for n, way in STREAMS.items()}
    work = "An epoch of a cold file of 2 GB, shuffled by blocks"
    yield timed(work, found, 0.7, rounds=5, fresh=True)


ROWS = {"epoch": epoch, "first-batch": first_batch, "stream": stream}
