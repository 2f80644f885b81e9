import ctypes
import threading

import numpy as np
import pytest
from dlpack_abi import USED, VERSIONED, Managed, Producer, capsule_pointer
from support import DTYPES, NUMPY_DTYPES, assert_same, random_view, run_python

import tensorlib as tl


class OldProducer:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self):
        return self.source.__dlpack__()


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_capsules_carry_any_layout_to_and_from_numpy(rng, dtype):
    for _ in range(30):
        a = random_view(rng, dtype)
        for capsule in (a.__dlpack__(), a.__dlpack__(max_version=(1, 0)), OldProducer(a)):
            t = tl.from_dlpack(capsule)
            assert_same(t, a)
            assert tl.shares_memory(t, a) == bool(a.size)
        if all(stride >= 0 for stride in a.strides):
            for back in (np.from_dlpack(t), np.from_dlpack(OldProducer(t))):
                assert_same(t, back)
                assert np.shares_memory(back, a) == bool(a.size)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_makes_the_round_trip(dtype):
    t = tl.ones(2, dtype)
    assert_same(tl.asarray(OldProducer(t)), t)


def test_negative_strides_are_exported_only_as_a_copy():
    t = tl.arange(3).flip()
    with pytest.raises(BufferError, match=r"contiguous\(\)"):
        np.from_dlpack(t)
    assert np.from_dlpack(t, copy=True).tolist() == [2, 1, 0]
    assert np.from_dlpack(t[:1]).tolist() == [2]
    assert tl.shares_memory(tl.from_dlpack(t), t)
    assert not tl.shares_memory(tl.from_dlpack(t, copy=True), t)


def test_flags_say_read_only_and_copied():
    t = tl.ones(1).expand(2)
    for copy, flags in [(None, 1), (True, 2)]:
        capsule = t.__dlpack__(max_version=(1, 0), copy=copy)
        assert Managed.from_address(capsule_pointer(capsule, VERSIONED)).flags == flags
    with pytest.raises(BufferError, match="read-only"):
        t.__dlpack__()
    producer = Producer(flags=1)
    assert tl.from_dlpack(producer).readonly


def test_only_the_cpu_is_served():
    t = tl.ones(1)
    assert t.__dlpack_device__() == (1, 0)
    with pytest.raises(BufferError, match="device"):
        t.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        t.__dlpack__(stream=1)


def test_the_deleter_runs_once_after_the_last_view():
    producer = Producer(minor=99)
    row = tl.from_dlpack(producer)[1]
    assert (row.tolist(), producer.deletions) == ([3, 4], [])
    del row
    assert producer.deletions == [ctypes.addressof(producer.managed)]


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"device_type": 2}, BufferError, "device type 2"),
        ({"bits": 4}, TypeError, "4 bits"),
        ({"lanes": 4}, TypeError, "4 lanes"),
        ({"ndim": -1}, ValueError, "dimensions"),
        ({"shape": None}, BufferError, "no shape"),
        ({"shape": (ctypes.c_int64 * 2)(2, -2)}, ValueError, "negative"),
        ({"strides": (ctypes.c_int64 * 2)(2**62, 1)}, ValueError, "too big"),
        ({"data": None}, BufferError, "no data"),
    ],
)
def test_a_tensor_that_cannot_be_used_is_refused_and_deleted(fields, error, words):
    producer = Producer(**fields)
    with pytest.raises(error, match=words):
        tl.from_dlpack(producer)
    assert len(producer.deletions) == 1


class CopyingProducer:
    """Has no memory to share, and notes what it is asked for."""

    def __init__(self, *, copies_unasked):
        self.copies_unasked, self.requests = copies_unasked, []

    def __dlpack__(self, *, copy=None, **keywords):
        self.requests.append(copy)
        if copy is False or (copy is None and not self.copies_unasked):
            raise BufferError("only a copy can be exported")
        return np.array([[1, 2], [3, 4]], "i4").__dlpack__(copy=True, **keywords)


def misaligned_producer():
    producer = Producer(byte_offset=1)
    producer.memory.view("u1")[1:17] = np.arange(1, 5, dtype="i4").view("u1")
    return producer


@pytest.mark.parametrize(
    "make",
    [
        misaligned_producer,
        lambda: np.array([[1, 2], [3, 4]], ">i4"),
        lambda: CopyingProducer(copies_unasked=True),
        lambda: CopyingProducer(copies_unasked=False),
    ],
)
def test_where_only_a_copy_can_work_copy_decides_as_the_standard_says(make):
    producer, expected = make(), np.array([[1, 2], [3, 4]], "i4")
    for convert in (tl.from_dlpack, tl.asarray):
        assert_same(convert(producer), expected)
        with pytest.raises(ValueError, match="would not reach the original"):
            convert(producer).zero_()
        with tl.copy_guard():
            with pytest.raises(tl.CopyError):
                convert(producer)
            copy = convert(producer, copy=True)
        assert_same(copy, expected)
        assert copy.zero_().resize_(100).size == 100
        with pytest.raises(BufferError):
            convert(producer, copy=False)


def test_a_forbidden_copy_is_both_of_the_errors_that_the_standard_names():
    producer = misaligned_producer()
    with pytest.raises(ValueError, match="alignment.*asarray") as caught:
        tl.from_dlpack(producer, copy=False)
    assert isinstance(caught.value, BufferError)
    assert len(producer.deletions) == 1


def test_the_producer_makes_the_copy_that_is_asked_for_and_no_second_is_made():
    producer, before = CopyingProducer(copies_unasked=False), tl.memory_stats()["allocated"]
    t = tl.from_dlpack(producer, copy=True)
    assert (producer.requests, t.readonly) == ([True], False)
    assert tl.memory_stats()["allocated"] == before


def test_copy_true_copies_even_if_the_producer_does_not():
    a = np.arange(6).reshape(2, 3).T
    a.flags.writeable = False
    for source in (a, OldProducer(a.copy()), a.__dlpack__(max_version=(1, 0)), tl.asarray(a)):
        t = tl.from_dlpack(source, copy=True)
        assert_same(t, a)
        assert (t.is_contiguous(), t.readonly) == (True, False)
        assert not tl.shares_memory(t, getattr(source, "source", a))


def test_unknown_versions_used_capsules_and_other_objects_are_refused():
    with pytest.raises(BufferError, match="version 2"):
        tl.from_dlpack(Producer(major=2))
    capsule = tl.ones(1).__dlpack__()
    tl.from_dlpack(capsule)
    with pytest.raises(ValueError, match="unused"):
        tl.from_dlpack(capsule)
    with pytest.raises(AttributeError, match="__dlpack__"):
        tl.from_dlpack([1])


def take(t):
    """Consumes a capsule as a C library would. Returns the deleter and its argument."""
    capsule = t.__dlpack__(max_version=(1, 0))
    address = capsule_pointer(capsule, VERSIONED)
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), USED)
    return Managed.from_address(address).deleter, address


def test_our_deleter_works_on_another_thread_without_the_gil():
    data = bytearray(8)
    deleter, address = take(tl.frombuffer(data))
    with pytest.raises(BufferError):
        data.append(0)
    thread = threading.Thread(target=deleter, args=(address,))  # ctypes releases the GIL
    thread.start()
    thread.join()
    data.append(0)


def test_our_deleter_works_after_the_interpreter_has_ended():
    code = """
        import ctypes, tracemalloc
        from test_dlpack import take
        tracemalloc.start()
        for t in tl.ones(1_000_000), tl.from_numpy(np.ones(3)):
            deleter, address = take(t)
            getattr(ctypes.CDLL(None), "__cxa_atexit")(deleter, ctypes.c_void_p(address), None)
        print("registered")
    """
    assert run_python(code) == "registered"
