"""Data and comparisons that many tests share. NumPy is the oracle."""

import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

import tensorlib as tl

ROOT = Path(__file__).parent.parent
MIB = 1 << 20
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

NUMPY_DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split(" ")]  # noqa: SIM905
FLOAT8_KINDS = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
ML_DTYPES = [np.dtype(ml_dtypes.bfloat16), *(np.dtype(f"float8_{kind}") for kind in FLOAT8_KINDS)]
DTYPES = NUMPY_DTYPES + ML_DTYPES
# float8_e8m0fnu makes NaN of 0 and 128 of 100, whose casts to integers are unspecified.
CASTABLE_DTYPES = DTYPES[:-1]


def random_array(rng, shape, dtype):
    """Small non-negative values, which every dtype can take."""
    values = np.random.default_rng(rng.getrandbits(32)).random(shape) * 100
    if np.dtype(dtype).kind == "b":
        values = values > 50
    elif np.dtype(dtype).kind == "c":
        values = values + 1j * (100 - values)
    return np.array(values).astype(dtype)


def random_shape(rng, most_dims=4, most_extent=6):
    extents = [0] + 8 * list(range(1, most_extent + 1))
    return tuple(rng.choice(extents) for _ in range(rng.randint(0, most_dims)))


def random_index(rng, shape):
    """A basic index that is valid for the shape and always gives a view."""
    items = []
    for extent in shape:
        if extent and rng.random() < 0.2:
            items.append(rng.randrange(-extent, extent))
        else:
            ends = [None] * 2 * (extent + 2) + list(range(-extent - 1, extent + 2))
            step = rng.choice([None, None, 1, 2, 3, -1, -2])
            items.append(slice(rng.choice(ends), rng.choice(ends), step))
    start = rng.randint(0, len(items))
    items[start : rng.randint(start, len(items))] = [...]
    if rng.random() < 0.2:
        items.insert(rng.randint(0, len(items)), None)
    return tuple(items)


def random_view(rng, dtype):
    a = random_array(rng, random_shape(rng), dtype)
    a = a[random_index(rng, a.shape)]
    return a.transpose(rng.sample(range(a.ndim), a.ndim))


def assert_same(t, a):
    """A tensor with the array's shape, dtype and bits."""
    a = np.asarray(a)
    assert type(t) is tl.Tensor
    assert (t.shape, t.dtype) == (a.shape, a.dtype)
    if t.numpy().tobytes() != a.tobytes():
        np.testing.assert_array_equal(t.numpy(), a)
        raise AssertionError("equal values, but different bits")


def assert_same_tree(loaded, saved):
    if isinstance(saved, tl.Tensor | np.ndarray | np.generic):
        assert_same(loaded, saved)
        return
    assert type(loaded) is type(saved)
    if isinstance(saved, dict):
        assert_same_tree(list(loaded.items()), list(saved.items()))
    elif isinstance(saved, list | tuple):
        for mine, theirs in zip(loaded, saved, strict=True):
            assert_same_tree(mine, theirs)
    elif isinstance(saved, float | complex):
        assert np.array(loaded).tobytes() == np.array(saved).tobytes()
    else:
        assert loaded == saved


def state_of(t):
    return t.shape, t.strides, t.data_ptr(), t.storage_nbytes, t.tobytes()


def resident_bytes(field="VmRSS:"):
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024


def python_command(code):
    """The code can import the test's own module, and those that all tests share."""
    test = ROOT / os.environ.get("PYTEST_CURRENT_TEST", "tests/.").partition("::")[0]
    prelude = f"import os, sys; sys.path += {[str(ROOT / 'tests'), str(test.parent)]}\n"
    prelude += "import numpy as np, tensorlib as tl\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code)]


def run_python(code, **environment):
    """Runs code in a new interpreter, with os, sys, np and tl imported. Returns what it printed."""
    done = subprocess.run(
        python_command(code),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


LEAVES = [None, True, False, 0, -1, 2**63 - 1, -(2**63), 2**63, -(10**40), 0.1, -0.0, float("nan")]
LEAVES += [1 - 2j, "", "naïve 名前 \0", "\udcff", b"", b"\0\xff"]
KEYS = ["", "weight", "0", 0, -7, 2**64, "é\n", "\ud800"]


def random_tree(rng, depth=3):
    kind = rng.randrange(6 if depth else 3)
    if kind == 0:
        return rng.choice(LEAVES)
    if kind < 3:
        return rng.choice([tl.from_numpy, np.asarray])(random_view(rng, rng.choice(DTYPES)))
    members = [random_tree(rng, depth - 1) for _ in range(rng.randint(0, 5))]
    if kind == 3:
        return dict(zip(rng.sample(KEYS, len(members)), members, strict=True))
    return rng.choice([list, tuple])(members)


def scrambled(rng, a):
    """A copy whose axes lie in a random order, with gaps and reversals."""
    a = np.asarray(a)
    order = rng.sample(range(a.ndim), a.ndim)
    steps = [rng.choice([1, 1, 1, 2, -1]) for _ in order]
    room = np.zeros([a.shape[axis] * abs(steps[i]) for i, axis in enumerate(order)], a.dtype)
    copy = room[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    copy[...] = a
    return copy


def special_array(rng, shape, dtype):
    """Ordinary values of both signs, mixed with the dtype's limits, zeros, infinities and NaN."""
    generator, dtype = np.random.default_rng(rng.getrandbits(32)), np.dtype(dtype)
    if dtype.kind == "c":
        parts = special_array(rng, (*shape, 2), np.finfo(dtype).dtype)
        return parts.view(dtype).reshape(shape)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        special = np.array([0, 1, 2, info.min, info.max, info.max - 1], dtype)
        ordinary = generator.integers(max(info.min, -9), 70, shape, dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        special = [0.0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan, info.max, info.min, info.tiny]
        special = np.array(special, dtype)
        ordinary = np.asarray(generator.standard_normal(shape) * 3).astype(dtype)
    share = rng.choice([0, 0.02, 0.4])
    return np.where(generator.random(shape) < share, generator.choice(special, shape), ordinary)


def assert_same_values(t, a):
    """As assert_same, but any NaN equals any other."""
    a = np.asarray(a)
    assert type(t) is tl.Tensor
    assert (t.shape, t.dtype) == (a.shape, a.dtype)
    if a.dtype.kind == "c":
        assert_same_values(t.real, a.real)
        assert_same_values(t.imag, a.imag)
    elif t.tobytes() != a.tobytes():
        ours, theirs = (x.astype("f4") if x.dtype.kind == "V" else x for x in (t.numpy(), a))
        np.testing.assert_array_equal(ours, theirs)
        assert np.array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[theirs == 0]))
