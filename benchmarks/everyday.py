"""Everyday operations, each against the better of NumPy and PyTorch.

``python benchmarks/everyday.py tile roll`` runs those whose name or kind contains one of the words.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import operands
import results
from operands import NUMPY, PYTORCH
from race import OURS, Contestant
from results import Point, geometric_mean, timed

SIDES = [256, 1024, 2048]

# Operands for a side of n. Each statement gets those that it names.
INPUTS = {
    "x": "wrap(rng.random((n, n), 'f4'))",
    "y": "wrap(rng.random((n, n), 'f4'))",
    "out": "wrap(np.ones((n, n), 'f4'))",
    "v": "wrap(rng.random(n, 'f4'))",
    "flat": "wrap(rng.random(n * n, 'f4'))",
    "short": "wrap(rng.random((n * n // 32, 32), 'f4'))",
    "distinct": "wrap(rng.permuted(np.tile(np.arange(n, dtype='f4'), (n, 1)), axis=1))",
    "f64": "wrap(rng.random((n, n)))",
    "f16": "wrap(rng.random((n, n), 'f4').astype('f2'))",
    "bf16": "to_bfloat16(wrap(rng.integers(128, size=(n, n)).astype('f4')))",
    "i64": "wrap(rng.integers(1000, size=(n, n)))",
    "u8": "wrap(rng.integers(256, size=(n, n), dtype='u1'))",
    "rgb": "wrap(rng.integers(256, size=(n, n, 3), dtype='u1'))",
    "chw": "wrap(rng.random((3, n, n), 'f4'))",
    "mask": "wrap(rng.random((n, n), 'f4') < 0.5)",
    "rows": "wrap(rng.integers(n, size=n))",
    "index": "wrap(rng.integers(n, size=(n, n)))",
    "places": "wrap(rng.integers(n * n, size=n * n))",
    "perm": "wrap(rng.permutation(n))",
    "t": "wrap(rng.random((4, 6), 'f4'))",
    "pair": "wrap(rng.random((2, 6), 'f4'))",
    "five": "wrap(rng.random(5, 'f4'))",
    "few": "wrap(np.array([2, 0]))",
    "generator": "np.random.default_rng(0)",
}
SETUP = """
n = {side}
def to_bfloat16(x):
    return x.bfloat16() if hasattr(x, "bfloat16") else x.astype(__import__("ml_dtypes").bfloat16)
"""

# Name, kind, and the statement for tensorlib, NumPy and PyTorch. SAME repeats tensorlib's, a list
# holds several spellings, and None leaves a library out. A view is copied, in C order, for all.
SAME = ...
# fmt: off
OPERATIONS = [
    ("tile", "move", "lib.tile(x, (2, 2))", SAME, SAME),
    ("tile a row", "move", "lib.tile(v, (n, 1))", SAME, SAME),
    ("repeat rows", "move", "lib.repeat(x, 2, axis=0)", SAME, "x.repeat_interleave(2, 0)"),
    ("repeat columns", "move", "lib.repeat(x, 2, axis=1)", SAME, "x.repeat_interleave(2, 1)"),
    ("roll rows", "move", "lib.roll(x, 5, axis=0)", SAME, "x.roll(5, 0)"),
    ("roll columns", "move", "lib.roll(x, 5, axis=1)", SAME, "x.roll(5, 1)"),
    ("tril", "move", "lib.tril(x)", SAME, SAME),
    ("triu, int64", "move", "lib.triu(i64, k=1)", SAME, "i64.triu(1)"),
    ("triu, tall", "move", "lib.triu(x.reshape(-1, 4))", SAME, SAME),
    ("pad", "move", "lib.pad(x, 2)", SAME, "F.pad(x, (2, 2, 2, 2))"),
    ("meshgrid", "move", "[g.contiguous() for g in tl.meshgrid(v, v)]", "np.meshgrid(v, v)", "[g.contiguous() for g in torch.meshgrid(v, v, indexing='xy')]"),
    ("concat columns", "move", "lib.concat([x, y], axis=1)", SAME, SAME),
    ("stack on the last axis", "move", "lib.stack([x, y], axis=-1)", SAME, SAME),
    ("clone", "move", "x.clone()", "x.copy()", SAME),
    ("copy into", "move", "out.copy_(x)", "np.copyto(out, x) or out", SAME),
    ("reverse columns", "strides", "x[:, ::-1].clone()", "x[:, ::-1].copy()", "x.flip(1)"),
    ("reverse rows", "strides", "x[::-1].clone()", "x[::-1].copy()", "x.flip(0)"),
    ("reverse columns, uint8", "strides", "u8[:, ::-1].clone()", "u8[:, ::-1].copy()", "u8.flip(1)"),
    ("every second column", "strides", "x[:, ::2].contiguous()", "x[:, ::2].copy()", SAME),
    ("transpose", "strides", "x.T.contiguous()", "x.T.copy()", SAME),
    ("transpose, float64", "strides", "f64.T.contiguous()", "f64.T.copy()", SAME),
    ("mirror", "rgb", "rgb[:, ::-1].clone()", "rgb[:, ::-1].copy()", "rgb.flip(1)"),
    ("RGB to BGR", "rgb", "rgb[..., ::-1].clone()", "rgb[..., ::-1].copy()", "rgb.flip(2)"),
    ("halve", "rgb", "rgb[::2, ::2].contiguous()", "rgb[::2, ::2].copy()", SAME),
    ("swap height and width", "rgb", "rgb.swapaxes(0, 1).contiguous()", "rgb.swapaxes(0, 1).copy()", SAME),
    ("CHW to HWC", "rgb", "chw.permute(1, 2, 0).contiguous()", "chw.transpose(1, 2, 0).copy()", SAME),
    ("pick two channels", "rgb", "rgb[:, :, few]", ["rgb[:, :, few]", "rgb.take(few, 2)"], ["rgb[:, :, few]", "rgb.index_select(2, few)"]),
    ("rows", "gather", "x[rows]", ["x[rows]", "x.take(rows, 0)"], "x.index_select(0, rows)"),
    ("rows, out=", "gather", "tl.index_select(x, 0, rows, out=out)", "x.take(rows, 0, out, 'clip')", "torch.index_select(x, 0, rows, out=out)"),
    ("columns", "gather", "x[:, rows]", ["x[:, rows]", "x.take(rows, 1)"], ["x[:, rows]", "x.index_select(1, rows)"]),
    ("M.T[:, rows]", "gather", "x.T[:, rows]", SAME, ["x.T[:, rows]", "x.T.index_select(1, rows)"]),
    ("elements", "gather", "flat[places]", "flat.take(places)", "flat.take(places)"),
    ("take_along_axis", "gather", "lib.take_along_axis(x, index, axis=1)", SAME, "x.gather(1, index)"),
    ("take_along_axis, axis 0", "gather", "lib.take_along_axis(x, index, axis=0)", SAME, "x.gather(0, index)"),
    ("nonzero", "gather", "lib.nonzero(mask)", SAME, "mask.nonzero(as_tuple=True)"),
    ("by a mask", "gather", "x[mask]", SAME, SAME),
    ("where", "gather", "lib.where(mask, x, y)", SAME, SAME),
    ("masked_fill_", "gather", "out.masked_fill_(mask, 0)", "np.putmask(out, mask, 0) or out", SAME),
    ("assign rows", "gather", "out.__setitem__(perm, x) or out", SAME, "out.index_copy_(0, perm, x)"),
    ("cumsum", "scan", "x.cumsum(1)", SAME, SAME),
    ("cumsum, axis 0", "scan", "x.cumsum(0)", SAME, SAME),
    ("cumsum, flat int64", "scan", "i64.reshape(-1).cumsum(0)", SAME, SAME),
    ("diff", "scan", "lib.diff(x)", SAME, SAME),
    ("diff of short rows", "scan", "lib.diff(short)", SAME, SAME),
    ("sort", "sort", "lib.sort(x, axis=1)", SAME, "x.sort(1).values"),
    ("argsort", "sort", "lib.argsort(distinct, axis=1)", SAME, "distinct.argsort(1)"),
    ("topk", "sort", "x.topk(8)[0]", "np.sort(np.partition(x, -8)[:, -8:])[:, ::-1]", SAME),
    ("bincount", "sort", "lib.bincount(i64.reshape(-1))", SAME, SAME),
    ("isin", "sort", "lib.isin(flat, v[:64])", SAME, SAME),
    ("arange", "making", "lib.arange(n * n)", SAME, SAME),
    ("linspace", "making", "lib.linspace(0, 1, n * n, dtype=lib.float64)", SAME, SAME),
    ("full", "making", "lib.full((n, n), 3, dtype=lib.float32)", SAME, SAME),
    ("fill_", "making", "out.fill_(3)", "out.fill(3) or out", SAME),
    ("eye", "making", "lib.eye(n, dtype=lib.float32)", SAME, SAME),
    ("rand", "random", "lib.rand(n, n, dtype=lib.float32)", "generator.random((n, n), 'f4')", SAME),
    ("randn", "random", "lib.randn(n, n, dtype=lib.float32)", "generator.standard_normal((n, n), 'f4')", SAME),
    ("randint", "random", "lib.randint(0, 1000, (n, n))", "generator.integers(1000, size=(n, n))", SAME),
    ("randperm", "random", "lib.randperm(n * n)", "generator.permutation(n * n)", SAME),
    ("add", "math", "x + y", SAME, SAME),
    ("add a row", "math", "x + v", SAME, SAME),
    ("multiply, then sum", "math", "(x * y).sum()", SAME, SAME),
    ("compare", "math", "x > 0.5", SAME, SAME),
    ("exp", "math", "lib.exp(x)", SAME, SAME),
    ("tanh", "math", "lib.tanh(x)", SAME, SAME),
    ("sqrt, float64", "math", "lib.sqrt(f64)", SAME, SAME),
    ("log, float64", "math", "lib.log(f64)", SAME, SAME),
    ("x ** 1.5", "math", "x ** 1.5", SAME, SAME),
    ("x % 0.3", "math", "x % 0.3", SAME, SAME),
    ("x // 0.25", "math", "x // 0.25", SAME, SAME),
    ("scale short rows", "math", "short * short[:, :1]", SAME, SAME),
    ("add to short rows", "math", "short + short[0]", SAME, SAME),
    ("all", "math", "mask.all()", SAME, SAME),
    ("clip", "math", "x.clip(0.2, 0.8)", SAME, SAME),
    ("sum of rows", "math", "x.sum(1)", SAME, SAME),
    ("mean of columns", "math", "x.mean(0)", SAME, SAME),
    ("max of rows", "math", "lib.amax(x, 1)", SAME, SAME),
    ("argmax of rows", "math", "x.argmax(1)", SAME, SAME),
    ("bfloat16 add", "dtypes", "bf16 + bf16", SAME, SAME),
    ("bfloat16 times a number", "dtypes", "bf16 * 2", SAME, SAME),
    ("float32 to bfloat16", "dtypes", "x.bfloat16()", None, SAME),
    ("bfloat16 sqrt", "dtypes", "lib.sqrt(bf16)", None, SAME),
    ("float16 floor", "dtypes", "lib.floor(f16)", SAME, SAME),
    ("int64 to float64", "dtypes", "i64.double()", "i64.astype('f8')", SAME),
    ("float16 multiply", "dtypes", "f16 * f16", SAME, SAME),
    ("float16 exp", "dtypes", "lib.exp(f16)", SAME, SAME),
    ("uint8 to float32", "dtypes", "u8.float()", "u8.astype('f4')", SAME),
    ("int64 add", "dtypes", "i64 + 1", SAME, SAME),
    ("count a mask", "dtypes", "mask.sum()", ["mask.sum()", "np.count_nonzero(mask)"], "mask.count_nonzero()"),
    ("arange(10)", "tiny", "lib.arange(10)", SAME, SAME),
    ("zeros", "tiny", "lib.zeros((4, 6))", SAME, SAME),
    ("rand(4)", "tiny", "lib.rand(4)", "generator.random(4)", SAME),
    ("from a list", "tiny", "lib.asarray([1.0, 2.0, 3.0])", SAME, SAME),
    ("t @ t.T", "tiny", "t @ t.T", SAME, SAME),
    ("sort", "tiny", "lib.sort(t)", SAME, "t.sort().values"),
    ("np.add(t, t)", "tiny", "np.add(t, t)", SAME, "torch.add(t, t)"),
    ("t * 2", "tiny", "t * 2", SAME, SAME),
    ("exp", "tiny", "lib.exp(t)", SAME, SAME),
    ("clip", "tiny", "t.clip(0.2, 0.8)", SAME, SAME),
    ("cumsum", "tiny", "t.cumsum(1)", SAME, SAME),
    ("mean", "tiny", "t.mean(0)", SAME, SAME),
    ("concat", "tiny", "lib.concat([t, t])", SAME, SAME),
    ("tile", "tiny", "lib.tile(t, (2, 2))", SAME, SAME),
    ("where", "tiny", "lib.where(t > 0.5, t, t)", SAME, SAME),
    ("rows", "tiny", "t[few]", SAME, SAME),
    ("assign rows", "tiny", "t.__setitem__(few, pair) or t", SAME, SAME),
    ("argmax", "tiny", "t.argmax(1)", SAME, SAME),
    ("bincount", "tiny", "lib.bincount(few)", SAME, SAME),
    ("clone", "after PyTorch", "x.clone()", "x.copy()", SAME),
    ("rows", "after PyTorch", "x[rows]", "x.take(rows, 0)", "x.index_select(0, rows)"),
    ("add", "after PyTorch", "x + y", SAME, SAME),
    ("sum", "after PyTorch", "x.sum()", SAME, SAME),
]

# Known to be slow, for reasons that docs/benchmarks.md gives. They are published without a floor.
LOSSES = [
    ("x ** 3", "math", "x ** 3", SAME, SAME),
    ("log1p", "math", "lib.log1p(x)", SAME, SAME),
    ("arctan", "math", "lib.atan(x)", SAME, SAME),
    ("sin, float64", "math", "lib.sin(f64)", SAME, SAME),
    ("add to a transpose", "math", "x.T + 1", SAME, SAME),
    ("sum of short rows, float64", "math", "f64.reshape(-1, 32).sum(1)", SAME, SAME),
    ("mean of channels", "math", "chw.mean(0)", SAME, SAME),
    ("bfloat16 sum", "dtypes", "bf16.sum(1)", None, SAME),
    ("t[1, 2] + 1", "tiny", "t[1, 2] + 1", SAME, SAME),
    ("median", "tiny", "lib.median(five)", SAME, SAME),
    ("np.asarray(t)", "tiny", "np.asarray(t)", SAME, SAME),
]
# fmt: on


def _after_pytorch(contestant: Contestant) -> Contestant:
    """Each call follows one of PyTorch's in the same process, whose workers then still spin."""
    return replace(
        contestant,
        imports=f"import torch\n{contestant.imports}",
        setup=f"{contestant.setup}\nweights = torch.ones(256, 256)",
        prepare="torch.relu(weights @ weights)",
    )


def _points(
    operations: Sequence[Any], floor: float, words: Sequence[str], sides: Sequence[int]
) -> Iterator[Point]:
    for name, kind, ours, numpy, pytorch in operations:
        work = f"{kind}: {name}"
        if words and not any(word.lower() in work.lower() for word in words):
            continue
        statements = {OURS: ours, NUMPY: numpy, PYTORCH: pytorch}
        statements = {who: ours if s is SAME else s for who, s in statements.items() if s}
        result = "np.shape" if "rand" in ours else "as_array"
        for side in [4] if kind == "tiny" else sides:
            found = operands.contestants(statements, INPUTS, result, SETUP.format(side=side))
            if kind == "after PyTorch":
                found = {who: _after_pytorch(contestant) for who, contestant in found.items()}
            size = "tiny" if kind == "tiny" else f"{side}²"
            yield replace(timed(work, found, floor), size=size)


def everyday(
    folder: Path, words: Sequence[str] = (), sides: Sequence[int] = SIDES
) -> Iterator[Point]:
    points = []
    for point in _points(OPERATIONS, 0.6, words, sides):
        points.append(point)
        yield point
    if not points:
        raise ValueError(f"no operation's name or kind contains any of {words}")
    yield geometric_mean(f"All {len(points)} points", points, floor=1.5)
    slow = 100 * sum((point.ratio or 0) < 0.9 for point in points) / len(points)
    yield Point("Points below 0.9", {OURS: slow}, "%", ceiling=5)


def losses(folder: Path) -> Iterator[Point]:
    return _points(LOSSES, 0, (), SIDES)


if __name__ == "__main__":
    parser = results.argument_parser(__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sides", nargs="+", type=int, default=SIDES)
    arguments = parser.parse_args()
    row = partial(everyday, words=arguments.words, sides=arguments.sides)
    whole = not arguments.words and arguments.sides == SIDES
    sys.exit(results.run({"everyday": row}, arguments, whole))
