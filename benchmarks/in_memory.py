"""Tiny calls, and large copies, gathers, random numbers and math."""

import platform
from collections.abc import Iterator
from pathlib import Path

from limits import limit, memcpy, scan
from operands import NUMPY, PYTORCH, contestants, for_all
from race import OURS, Contestant
from results import Point, geometric_mean, timed

MIB = 1 << 20
TINY = {"t": "lib.ones((4, 6), dtype=lib.float64)", "a": "np.ones((4, 6))"}


def _tiny(statements: list[str], floor: float) -> Iterator[Point]:
    points = [timed(f"`{s}`", contestants(for_all(s), TINY, "np.shape"), 0) for s in statements]
    yield from points
    yield geometric_mean(f"Those {len(points)} on 4 x 6", points, floor)


def calls(folder: Path) -> Iterator[Point]:
    return _tiny(["t.reshape(6, 4)", "t[1:3, ::2]", "t[1]", "t.T", "lib.empty((4, 6))"], 1.3)


def math_small(folder: Path) -> Iterator[Point]:
    return _tiny(["t + t", "t.sum()"], 2)


def exchange(folder: Path) -> Iterator[Point]:
    for statement in ["lib.from_numpy(a)", "t.numpy()"]:
        found = contestants({OURS: statement, PYTORCH: statement}, TINY, "as_array")
        yield timed(f"`{statement}` on 4 x 6", found, 3)


def pickling(folder: Path) -> Iterator[Point]:
    statements = for_all("pickle.loads(pickle.dumps(t))")
    found = contestants(statements, TINY, "as_array", "import pickle")
    yield timed("`dumps` and `loads` of 4 x 6", found, 1.5)


def transpose(folder: Path) -> Iterator[Point]:
    statements = for_all("x.T.contiguous()") | {NUMPY: "x.T.copy()"}
    found = contestants(statements, {"x": "wrap(filled((4096, 4096)))"}, "checksum")
    yield timed("`T.contiguous()`, 4096 x 4096 float32", found | limit(memcpy, 128 * MIB), 3)


def channels(folder: Path) -> Iterator[Point]:
    statements = for_all("x.permute(0, 3, 1, 2).contiguous()")
    statements[NUMPY] = "x.transpose(0, 3, 1, 2).copy()"
    found = contestants(statements, {"x": "wrap(filled((256, 224, 224, 3), 'uint8'))"}, "checksum")
    found |= limit(memcpy, 2 * 256 * 224 * 224 * 3)
    yield timed("NHWC to NCHW, 256 x 224 x 224 x 3 uint8", found, 3)


def cast(folder: Path) -> Iterator[Point]:
    statements = for_all("x.half()") | {NUMPY: "x.astype(np.float16)"}
    found = contestants(statements, {"x": "wrap(filled(1 << 24))"}, "checksum")
    yield timed("float32 to float16, 16M", found | limit(memcpy, 96 * MIB), 2)


def _gather(work: str, shape: tuple[int, int], count: int, floor: float) -> Iterator[Point]:
    inputs = {
        "x": f"wrap(filled({shape}))",
        "i": f"wrap(rng.integers({shape[0]}, size={count}))",
        "out": f"wrap(filled({count, shape[1]}))",
    }
    new = {OURS: "x[i]", NUMPY: ["x[i]", "x.take(i, 0)"], PYTORCH: ["x[i]", "x.index_select(0, i)"]}
    # In its default mode, NumPy's take fills a buffer and then copies that.
    into = for_all("lib.index_select(x, 0, i, out=out)") | {NUMPY: "x.take(i, 0, out, 'clip')"}
    plain = limit(memcpy, 2 * count * shape[1] * 4)
    yield timed(work, contestants(new, inputs, "checksum") | plain, floor)
    yield timed("The same, all with `out=`", contestants(into, inputs, "checksum") | plain, 0.95)


def gather(folder: Path) -> Iterator[Point]:
    return _gather("10,000 rows of 10,000 float32 out of 30,000", (30_000, 10_000), 10_000, 1.3)


def gather_narrow(folder: Path) -> Iterator[Point]:
    return _gather("1M rows of 16 float32 out of 4M", (4_000_000, 16), 1_000_000, 1.5)


def stack(folder: Path) -> Iterator[Point]:
    inputs = {"images": "[wrap(image.copy()) for image in filled((256, 3, 224, 224))]"}
    found = contestants(for_all("lib.stack(images)"), inputs, "checksum")
    found |= limit(memcpy, 2 * 256 * 3 * 224 * 224 * 4)
    yield timed("256 images of 3 x 224 x 224 float32", found, 1.3)


def _random(work: str, ours: str, numpy: str, mkl: str) -> Point:
    statements = for_all(ours) | {NUMPY: numpy}
    found = contestants(statements, {"generator": "np.random.default_rng(0)"}, "np.shape")
    if platform.machine() == "x86_64":
        setup = "generator = mkl_random.MKLRandomState(0, brng='SFMT19937')"  # its fastest
        found["mkl_random"] = Contestant("import mkl_random", mkl, setup)
    return timed(work, found, 0.9, rounds=5)


def randn(folder: Path) -> Iterator[Point]:
    """mkl_random makes only float64, so for float32 it is not even asked to convert."""
    for dtype in ["float32", "float64"]:
        ours = f"lib.randn(1 << 24, dtype=lib.{dtype})"
        numpy = f"generator.standard_normal(1 << 24, np.{dtype})"
        yield _random(f"16M {dtype}", ours, numpy, "generator.standard_normal(1 << 24)")


def randperm(folder: Path) -> Iterator[Point]:
    theirs = "generator.permutation(1 << 23)"
    yield _random("8M int64", "lib.randperm(1 << 23)", theirs, theirs)


def math_large(folder: Path) -> Iterator[Point]:
    inputs = dict.fromkeys("xy", "wrap(rng.random((4096, 4096), np.float32))")
    points = []
    for statements, plain in [
        (for_all("x + y"), limit(memcpy, 192 * MIB)),
        (for_all("lib.exp(x)"), limit(memcpy, 128 * MIB)),
        (for_all("x.sum()"), limit(scan, 64 * MIB)),
        (for_all("x.sum(0)"), limit(scan, 64 * MIB)),
        (for_all("x.std()") | {PYTORCH: "x.std(correction=0)"}, limit(scan, 64 * MIB)),
        (for_all("x.argmax()"), limit(scan, 64 * MIB)),
    ]:
        found = contestants(statements, inputs, "as_array") | plain
        points.append(timed(f"`{statements[OURS]}`", found, 0.9))
    yield from points
    yield geometric_mean("Those 6 on 4096 x 4096 float32", points, 1.4)


ROWS = {
    "calls": calls,
    "exchange": exchange,
    "pickle": pickling,
    "math-small": math_small,
    "transpose": transpose,
    "channels": channels,
    "cast": cast,
    "gather": gather,
    "gather-narrow": gather_narrow,
    "stack": stack,
    "randn": randn,
    "randperm": randperm,
    "math-large": math_large,
}
