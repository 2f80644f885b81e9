"""Misaligned arrays are saved from, and read into, the memory that they have."""

import io
import math

import numpy as np
import pytest
from support import (
    DTYPES,
    FREE_THREADED,
    MIB,
    NUMPY_DTYPES,
    assert_same,
    random_array,
    random_shape,
    run_python,
)

import tensorlib as tl

WAYS = [
    {"format": "tl"},
    {"format": "tl", "compression": "zstd"},
    {"format": "npz"},
    {"format": "npz", "compression": "deflate"},
    {"format": "safetensors"},
    {"format": "pt"},
]


def name_of(options):
    return "-".join(options.values())


def misaligned(shape, dtype):
    memory = np.zeros(1 + math.prod(shape) * np.dtype(dtype).itemsize, "u1")
    return memory[1:].view(dtype).reshape(shape)


def misaligned_layouts(shape, dtype):
    """Contiguous, transposed, reversed with gaps, and a field of packed records."""
    return [
        misaligned(shape, dtype),
        misaligned(shape[::-1], dtype).T,
        misaligned((*shape, 2), dtype)[..., 0][(*[slice(None, None, -1)] * len(shape), ...)],
        np.zeros(shape, [("flag", "u1"), ("value", dtype)])["value"],
    ]


def cases(rng, options):
    for dtype in NUMPY_DTYPES if options["format"] == "npz" else DTYPES:
        if (options["format"], dtype) == ("safetensors", np.complex128):
            continue
        for shape in (random_shape(rng), (70, 301)):
            values = random_array(rng, shape, dtype)
            yield from ((values, a) for a in misaligned_layouts(shape, dtype))


@pytest.mark.parametrize("options", WAYS, ids=name_of)
def test_the_file_is_the_one_that_aligned_arrays_give(rng, options):
    for values, a in cases(rng, options):
        a[...] = values
        aligned = np.array(values, order="F" if a.flags.fnc else "C")  # which .npz keeps
        expected = tl.dumps({"a": aligned, "tied": aligned[...]}, **options)
        assert tl.dumps({"a": a, "tied": a[...]}, **options) == expected


@pytest.mark.parametrize("options", WAYS, ids=name_of)
def test_read_fills_the_array_itself(rng, options):
    for values, a in cases(rng, options):
        with tl.open(io.BytesIO(tl.dumps({"a": values}, **options))) as f:
            assert f["a"].read(out=a) is a
        assert a.tobytes() == values.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
def test_read_converts_byte_order_in_the_array_itself(order):
    values = np.arange(12).reshape(3, 4).astype(">c8", order)
    np.save("a.npy", values)
    with tl.open("a.npy") as f:
        for a in misaligned_layouts((3, 4), "c8"):
            assert f.root.read(out=a).tolist() == values.tolist()


def test_damage_is_found_when_reading_into_a_misaligned_array():
    values = np.arange(1000.0)
    for options in WAYS[0], WAYS[2]:
        data = tl.dumps({"a": values}, **options).replace(values[5:7].tobytes(), bytes(16))
        for a in misaligned_layouts((1000,), "f8"):
            with tl.open(io.BytesIO(data)) as f, pytest.raises(tl.FormatError):
                f["a"].read(out=a)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_large_one_is_copied_and_cast(rng, dtype):
    values = random_array(rng, (600, 515), dtype)
    for a in misaligned_layouts(values.shape, dtype):
        a[...] = values
        assert_same(tl.tensor(a), values)
        assert_same(tl.loads(tl.dumps(a)), values)
        assert_same(tl.tensor(a, "c16"), values.astype("c16"))


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "statement",
    [
        *(f"tl.save({{'a': a, 'b': a.T}}, 'new', **{options})" for options in WAYS),
        "tl.save(a, 'new.npy')",
        "w = tl.Writer('new'); w['a'] = [a, a.T]; w.close()",
        "w = tl.Writer('new'); w.append('a', a); w.append('a', a.T); w.close()",
        "tl.open('old.tl').root.read(out=a)",
        "tl.open('old.tl').root.read(out=a.T)",
    ],
)
def test_no_whole_copy_is_made(statement):
    code = f"""
        from support import resident_bytes
        from test_misaligned import misaligned
        tl.save(tl.broadcast_to(1.0, (3000, 3000)), "old.tl")
        a = misaligned((3000, 3000), "f8")
        a[...] = 1
        before = resident_bytes("VmHWM:")
        {statement}
        print(resident_bytes("VmHWM:") - before)
    """
    # Free-threaded Python is slow to reuse the memory of objects that threads have shared.
    threads = "1" if FREE_THREADED else "2"
    assert int(run_python(code, TENSORLIB_NUM_THREADS=threads)) < 32 * MIB
