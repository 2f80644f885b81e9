"""NumPy's C API and the buffer protocol."""

import array
import ctypes
import gc
import hashlib
import io
import pickle
import sys
import weakref

import numpy as np
import pytest
from support import DTYPES, ML_DTYPES, NUMPY_DTYPES, assert_same, random_view

import tensorlib as tl


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numpy_shares_memory_both_ways_in_any_layout(rng, dtype):
    for _ in range(30):
        a = random_view(rng, dtype)
        for t in (tl.from_numpy(a), tl.asarray(a), tl.asarray(a, dtype, copy=False)):
            assert_same(t, a)
            for back in (t.numpy(), np.asarray(t), np.asarray(t, copy=False), t.__array__()):
                assert (back.dtype, back.shape) == (a.dtype, a.shape)
                assert np.shares_memory(back, a) == bool(a.size)
            assert not np.shares_memory(np.array(t), a)


def test_negative_strides_are_shared():
    a = np.arange(3.0)
    t = tl.from_numpy(a[::-1])
    assert t.tolist() == [2, 1, 0]
    t[0] = 9
    assert a[2] == 9


def packed_field():
    records = np.zeros(3, [("flag", "u1"), ("value", "f4")])
    records["value"] = [0, 1, 2]
    return records["value"]


@pytest.mark.parametrize(
    ("a", "cause"), [(np.arange(3, dtype=">f4"), "byte order"), (packed_field(), "alignment")]
)
def test_memory_that_cannot_be_shared_is_converted_unless_that_is_forbidden(a, cause):
    assert_same(tl.asarray(a), np.arange(3, dtype="f4"))
    assert_same(tl.asarray(memoryview(a), "i2"), np.arange(3, dtype="i2"))
    for strict in (tl.from_numpy, lambda a: tl.asarray(a, copy=False)):
        with pytest.raises(ValueError, match=f"{cause}.*asarray"):
            strict(a)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.arange(3, dtype=">f4"),
        packed_field,
        lambda: memoryview(packed_field()),
        lambda: np.zeros(3, [("value", "f4"), ("more", "f4"), ("thing", object)])["value"],
    ],
)
@pytest.mark.parametrize(
    "write",
    [
        "t[0] = 5",
        "t += 1",
        "t[1:].zero_()",
        "tl.add(t, 1, out=t)",
        "tl.ones(3, out=t)",
        "tl.flip(x).zero_()",
        "tl.astype(x, 'f4', copy=False).zero_()",
        "tl.open(io.BytesIO(tl.dumps(t))).root.read(out=t)",
    ],
)
def test_a_write_to_a_hidden_copy_is_refused_rather_than_lost(make, write):
    x = make()
    with pytest.raises(ValueError, match="would not reach the original"):
        exec(write, {"tl": tl, "io": io, "x": x, "t": tl.asarray(x)})


def test_a_copy_is_writable_if_it_was_asked_for_or_the_original_is_not():
    swapped = np.arange(3, dtype=">f4")
    for t in (
        tl.tensor(swapped),
        tl.asarray(swapped, copy=True),
        tl.asarray(swapped, "f4"),
        tl.asarray(packed_field(), "f8"),
        tl.asarray(swapped).clone(),
        tl.reshape(swapped, 3, copy=True),
        tl.asarray(np.frombuffer(swapped.tobytes(), ">f4")),
    ):
        assert tl.add(t, 1, out=t).tolist() == [1, 2, 3]


def test_getsizeof_counts_the_elements_for_their_owner_as_with_an_ndarray():
    t = tl.ones(100, 100)
    owners = [t, t + 1, t[[0] * 100], tl.sort(t), t.T.reshape(-1), tl.randn(100, 100), t @ t]
    owners += [pickle.loads(pickle.dumps(t, protocol)) for protocol in (4, 5)]
    owners += [tl.loads(tl.dumps({"t": t}, format=f))["t"] for f in ("tl", "npz", "pt")]
    owners += [tl.loads(tl.dumps({"t": t}, format="safetensors"))["t"], tl.ones(10_000).resize_(1)]
    owners += [
        tl.open(io.BytesIO(tl.dumps(t))).root[::-1],
        tl.read_csv(io.BytesIO(b"1\n" * 10_000)),
    ]
    assert [0 < sys.getsizeof(x) - t.nbytes < 300 for x in owners] == [True] * len(owners)
    for borrower in (t[:], t.T, tl.from_numpy(np.ones(10_000)), tl.broadcast_to(1, 10_000)):
        assert sys.getsizeof(borrower) < 300


def test_copy_false_refuses_lists_and_casts():
    for source, dtype in [([1.0], None), (np.ones(1), "f4"), (tl.ones(1), "f4")]:
        with pytest.raises(ValueError, match="cannot share"):
            tl.asarray(source, dtype, copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        tl.ones(1).__array__("f4", copy=False)


def test_read_only_memory_is_never_written():
    data = bytes(8)
    for t in (tl.from_numpy(np.frombuffer(data)), tl.frombuffer(data), tl.asarray(data)):
        with pytest.raises(ValueError, match="read-only"):
            t.zero_()
        assert t.readonly


def test_the_owner_lives_exactly_as_long_as_any_view():
    a = np.arange(4)
    owner = weakref.ref(a)
    views = [tl.from_numpy(a)[1:]]
    views += [views[0][1:], views]  # a cycle, so that the collector looks at them
    del a
    gc.collect()
    assert owner() is not None
    assert views[1].tolist() == [2, 3]
    del views
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize(
    "trip",
    [
        lambda t: tl.from_numpy(t.numpy()[:]),
        lambda t: tl.asarray(np.asarray(t)),
        lambda t: tl.asarray(memoryview(t)),
        tl.frombuffer,
        lambda t: tl.from_dlpack(t.__dlpack__()),
    ],
)
def test_importing_our_own_export_reuses_its_storage(trip):
    original = t = tl.ones(4)
    for _ in range(3):
        t = trip(t)
    original.resize_(1000)  # no export is left to pin it
    assert t.data_ptr() == original.data_ptr()


def test_a_long_chain_of_foreign_owners_is_freed_without_recursion():
    a = np.ones(1)
    root = weakref.ref(a)
    t = tl.from_numpy(a)
    for _ in range(100_000):
        t = tl.from_numpy(np.from_dlpack(t))
    del a, t
    assert root() is None


def test_buffers_are_shared_in_their_own_format():
    for source, dtype in [
        (array.array("h", [1, 2]), "i2"),
        (bytearray([1, 2]), "u1"),
        ((ctypes.c_double * 2)(1, 2), "f8"),
    ]:
        t = tl.asarray(source)
        assert_same(t, np.array([1, 2], dtype))
        t[0] = 5
        assert source[0] == 5


def test_objects_with_an_array_method_are_shared():
    class Column:
        data = np.arange(3)

        def __array__(self, dtype=None, copy=None):
            return self.data

    assert tl.shares_memory(tl.asarray(Column(), copy=False), Column.data)
    assert not tl.shares_memory(tl.tensor(Column()), Column.data)


def test_frombuffer_takes_a_range_and_holds_the_buffer():
    data = bytearray(np.arange(4, dtype="i4").tobytes())
    t = tl.frombuffer(data, "i4", 2, 4)
    assert t.tolist() == [1, 2]
    with pytest.raises(BufferError):
        data.append(0)
    for arguments, words in [
        ({"offset": 17}, "outside"),
        ({"count": 5}, "fewer"),
        ({"offset": 2}, "whole number"),
        ({"offset": 2, "count": 1}, "alignment.*asarray"),
    ]:
        with pytest.raises(ValueError, match=words):
            tl.frombuffer(data, "i4", **arguments)
    del t
    data.append(0)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_a_memoryview_describes_the_tensor_as_numpys_does(dtype):
    a = np.zeros((4, 6), dtype)[::-2, 1::2]
    mine, theirs = memoryview(tl.from_numpy(a)), memoryview(a)
    for name in ("format", "shape", "strides", "itemsize", "nbytes", "readonly"):
        assert getattr(mine, name) == getattr(theirs, name)


@pytest.mark.parametrize("dtype", ML_DTYPES, ids=str)
def test_dtypes_without_a_format_export_only_plain_bytes(dtype):
    t = tl.ones(2, 3, dtype)
    with pytest.raises(BufferError, match=r"numpy\(\)"):
        memoryview(t)
    assert hashlib.sha256(t).digest() == hashlib.sha256(t.tobytes()).digest()


class Buffer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("buf", "obj")),
        *((name, ctypes.c_ssize_t) for name in ("len", "itemsize")),
        *((name, ctypes.c_int) for name in ("readonly", "ndim")),
        ("format", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("shape", "strides", "suboffsets", "internal")),
    )


WRITABLE, FORMAT, ND, STRIDES = 0x1, 0x4, 0x8, 0x18
LAYOUTS_ALLOWED = {0: "C", ND: "C", STRIDES: "CFS", 0x38: "C", 0x58: "F", 0x98: "CF", 0x118: "CFS"}


@pytest.mark.parametrize(
    "request_", [r | x for r in LAYOUTS_ALLOWED for x in (0, WRITABLE, FORMAT)]
)
@pytest.mark.parametrize("readonly", [False, True])
def test_every_request_flag_is_honoured(request_, readonly):
    base = tl.frombuffer((bytes if readonly else bytearray)(48)).view(2, 3)
    for layout, t in {"C": base, "F": base.T, "S": base[:, ::2]}.items():
        view = Buffer()
        arguments = (ctypes.py_object(t), ctypes.byref(view), request_)
        allowed = layout in LAYOUTS_ALLOWED[request_ & ~(WRITABLE | FORMAT)]
        if not allowed or (readonly and request_ & WRITABLE):
            with pytest.raises(BufferError):
                ctypes.pythonapi.PyObject_GetBuffer(*arguments)
            continue
        ctypes.pythonapi.PyObject_GetBuffer(*arguments)
        assert (view.buf, view.len, view.itemsize) == (t.data_ptr(), t.nbytes, 8)
        assert (view.readonly, view.ndim) == (readonly, 2 if request_ & ND else 1)
        assert view.format == (b"d" if request_ & FORMAT else None)
        assert bool(view.shape) == bool(request_ & ND)
        assert bool(view.strides) == (request_ & STRIDES == STRIDES)
        ctypes.pythonapi.PyBuffer_Release(ctypes.byref(view))


def test_shares_memory_is_exact():
    t = tl.arange(10)
    assert not tl.shares_memory(t[::2], t[1::2])
    assert tl.shares_memory(t[::2], t.numpy()[::3])
    assert tl.shares_memory(t.numpy().view(">i8"), memoryview(t))
    assert tl.shares_memory(memoryview(t.numpy().view(">i8")), t)
    assert not tl.shares_memory(t, [0, 1])


def test_memory_that_holds_python_objects_is_never_shared():
    records = np.zeros(3, [("number", "i8"), ("thing", object)])
    with pytest.raises(ValueError, match="Python objects"):
        tl.from_numpy(records["number"])
    assert tl.asarray(records["number"]).storage_nbytes == 24
    with pytest.raises(TypeError, match="Python objects"):
        tl.frombuffer(memoryview(np.array([1, 2], object)))
