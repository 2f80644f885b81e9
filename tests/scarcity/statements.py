"""What is run while something is scarce, and the operands that it works on."""

import copy
import gzip
import pickle
from functools import cache
from types import SimpleNamespace

import foreign_files
import numpy as np

import tensorlib as tl

IN_MEMORY = [
    "tl.zeros(t.shape), tl.full((n, 6), values, 'f4'), tl.ones_like(a), tl.empty(0)",
    "tl.arange(6 * n), tl.linspace(0, 1, n), tl.eye(n, 3), tl.tensor([values, values])",
    "random_numbers(n)",
    "t[1:, ::2, None].T.unsqueeze(0).expand(2, -1, -1, -1).flip(0).diagonal()",
    "t.reshape(1, 1, 2, 1, 1, 3, -1, order='F').squeeze(), tl.split(t, 2), tl.unstack(t, axis=1)",
    "t.clone(), t.T.contiguous(), t.half(), t.T.flatten(), copy.deepcopy(t)",
    "tl.array_split(t, [1]), tl.zeros_like(t), tl.tensor([[1], [0.5]]), tl.arange(n, dtype='f2')",
    "t[:2].tolist(), t[1, 2].item(), t.T.tobytes(), t.shape, t.strides, list(t[:2]), repr(t[0])",
    "t[rows], t[a > 9], t[values, values], t[:, values], t.take(rows, 0)",
    "t[rows] = a",
    "t[t > 9] = 0",
    "t[1:] = t[:-1]",
    "t.copy_(swapped)",
    "t + a, 2 * t, t[0] < values, divmod(t, 3), t.long() ** values, tl.where(t > 9, a, 1)",
    "t -= t[::-1]",
    "tl.add(t, a, out=empty)",
    "tl.sqrt(t, out=a)",
    "t.sum(), t.std(0), t.argmax(1), t.T.mean(1, 'f4'), t.half().max(0), t.any(), t.sum(0, 'i1')",
    "t.sum(1, out=empty)",
    "tl.sort(t), t.cumsum(0), t.clip(1, 9), tl.roll(t, 1), tl.nonzero(t), np.sin(t)",
    "tl.concat([t, a], dtype='f4'), tl.stack([t, t], -1), tl.concat([t.T, values], None)",
    "tl.concat([t, a], out=empty)",
    "tl.concat([t[1:], t[:1]], out=t)",
    "t.take(rows, 0, out=empty)",
    "t.take(rows, 0, out=t)",
    "t.resize_(1, 1, 1, 1, 1, n, 6)",
    "view.shrink_to_fit()",
    "tl.full((2 * n, 6), values, out=t)",
    "tl.arange(7 * n, out=t)",
    "tl.ones(n, out=empty)",
    "tl.cumsum(t, 0, out=empty)",
    "tl.add(t.view(1, 1, 1, 1, 1, n, 6), 1, out=empty)",
    "tl.linspace(0, 1, 7 * n, out=t)",
    "tl.eye(n, 7, out=t)",
    "tl.from_numpy(a), tl.asarray(swapped), tl.asarray(data), tl.frombuffer(data)",
    "t.numpy(), np.asarray(t), t.__array__('f4'), memoryview(t).tobytes()",
    "tl.from_dlpack(a), np.from_dlpack(t), tl.from_dlpack(t.__dlpack__(copy=True))",
    "pickle.loads(pickle.dumps(t, 5)), pickle.loads(pickle.dumps(t.T, 4))",
    "list(tl.batches((t, a), n // 2, shuffle=True, seed=0))",
    "(r := tl.ragged([t, a[:2]]))[[1, 0]].values, r.padded(), r.mask(), tuple(tl.pack(r, n))",
    "tl.Ragged(t, [0, 1, n]).padded(out=empty)",
    "through_arrow(t), tl.ragged([values, values[1:]]).values",
    "tl.loads(tl.dumps(tree, metadata={'key': 'value'}))",
    "tl.loads(tl.dumps({(1.5, 2**70): [t, {3}], None: range(2)}), dtype='f4')",
]

ON_FILES = [
    "tl.save(tree, 'new.tl')",
    "tl.save(tree, 'old.tl', durable=True)",
    "tl.save(tree, 'old.tl', compression='zstd')",
    *(f"tl.save(flat, 'old.tl', format={name!r})" for name in ("npz", "safetensors", "pt")),
    "tl.save(t.T, 'new.npy')",
    "write_in_pieces('old.tl', t)",
    "tl.load(path('tl'))",
    "tl.load(path('zstd'))",
    "tl.load(path('tl'), mmap=True)",
    "tl.verify(path('tl'))",
    "read_in_parts(path('tl'), rows)",
    "read_in_parts(path('zstd'), rows)",
    *(f"tl.load(path({name!r}))" for name in ("npy", "npz", "safetensors", "pt", "t7")),
    "tl.load(path('safetensors'), mmap=True)",
    "tl.read_csv(path('csv'))",
    "tl.read_csv(path('csv.gz'))",
    "tl.read_csv(path('csv'), dtype='i4', columns=['c', 'a'])",
]

ON_THREADS = [
    "t.T.contiguous(), t + a, t.sum(0), t[rows]",
    "tl.randn(600_000, dtype='c8', generator=np.random.default_rng(0))",
    "list(tl.batches(t, n - 1, shuffle=True, seed=0))",
    "tl.save(tree, 'old.tl', compression='zstd')",
    "tl.load(path('zstd')), tl.load(path('tl'))",
]


def random_numbers(n):
    tl.manual_seed(0)
    return tl.randn(n), tl.randint(9, size=n), tl.randperm(n), tl.randperm(20 * n, dtype="i4")


def through_arrow(t):
    capsules = tl.Ragged(t, [0, 1, len(t)]).__arrow_c_array__()
    return tl.ragged(SimpleNamespace(__arrow_c_array__=lambda: capsules)).values


def write_in_pieces(path, t):
    with tl.Writer(path) as writer:
        writer.append("first", t)
        writer["assigned"] = [t.T, 1]
        writer.append("second", t)
        writer.append("first", t)


def read_in_parts(path, rows):
    with tl.open(path) as reader:
        return reader["t"][1:, ::2], reader["t"][rows[:9]], list(reader)


@cache
def _values(n):
    return np.arange(6.0 * n).reshape(n, 6) % 1000


def operands(n):
    """Fresh ones, of n rows."""
    a = _values(n).copy()
    t = tl.tensor(a + 1)
    return {
        "t": t,
        "a": a,
        "view": t[::2],
        "empty": tl.empty(0),
        "swapped": a.astype(">f8"),
        "data": bytearray(16),
    }


def namespace(n, operands):
    t, a = operands["t"], operands["a"]
    return operands | {
        "tl": tl,
        "np": np,
        "copy": copy,
        "pickle": pickle,
        **{f.__name__: f for f in (random_numbers, through_arrow, write_in_pieces, read_in_parts)},
        "n": n,
        "values": [1, 0, 1, 1, 0, 1],
        "rows": np.arange(n)[::-1],
        "flat": {"t": t, "a": a.T},
        "tree": {"t": t, "tied": t, 2**70: (a.T, [1.5, "é", b"x", None])},
        "path": lambda kind: _sample(kind, n),
    }


@cache
def _sample(kind, n):
    a, path = _values(n), f"../{n}.{kind}"
    tree = {"t": a, "more": [a[:2].astype("f4"), "text", 2**70]}
    if kind.startswith("csv"):
        data = b"a,b,c\n" + b'1,-20,"300"\n4,5,6\n' * n
        data = gzip.compress(data) if kind == "csv.gz" else data
    elif kind == "t7":
        data = foreign_files.t7(foreign_files.lua_tensor(a))
    elif kind == "npz":
        data = foreign_files.npz({"t": a.astype(">f8"), "u": a.T}, np.savez_compressed)
    elif kind == "zstd":
        data = tl.dumps(tree, compression="zstd")
    else:
        data = tl.dumps({"npy": a, "safetensors": {"t": a}}.get(kind, tree), format=kind)
    with open(path, "wb") as file:
        file.write(data)
    return path
