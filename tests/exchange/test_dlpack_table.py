"""DLPack's C exchange table: ours as a consumer in C sees it, and those of other producers."""

import ctypes
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dlpack_abi import (
    TABLE,
    VERSIONED,
    FromObject,
    Managed,
    Producer,
    Table,
    capsule_pointer,
    new_capsule,
)
from support import DTYPES, assert_same, random_view

import tensorlib as tl

OURS = Table.of(tl.Tensor)


def allocated():
    return tl.memory_stats()["allocated"]


def test_the_table_and_every_export_are_of_version_1_3():
    capsule = tl.ones(2).__dlpack__(max_version=(1, 0))
    managed = OURS.export(tl.ones(2))
    for versioned in (OURS, managed, Managed.from_address(capsule_pointer(capsule, VERSIONED))):
        assert (versioned.major, versioned.minor) == (1, 3)
    assert OURS.prev_api is None
    managed.delete()


def test_there_is_no_stream():
    stream = ctypes.c_void_p(1)
    assert (OURS.current_work_stream(1, 0, stream), stream.value) == (0, None)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_layout_is_described_and_comes_back_as_a_view(rng, dtype):
    for _ in range(20):
        t = tl.from_numpy(random_view(rng, dtype))
        if t.size and any(s < 0 and n > 1 for s, n in zip(t.strides, t.shape, strict=True)):
            for export in (OURS.export, OURS.borrow):
                with pytest.raises(BufferError, match="negative stride"):
                    export(t)
            continue
        managed = OURS.export(t)
        for bare in (managed.tensor, OURS.borrow(t)):
            (_, bits), shape, strides = bare.facts()
            assert (bits, bare.lanes, tuple(shape)) == (8 * t.itemsize, 1, t.shape)
            assert strides == [stride if stride >= 0 else 1 for stride in t.stride()]
            assert (bare.data, bare.byte_offset) == (t.data_ptr() if t.size else None, 0)
            assert (bare.device_type, bare.device_id, bare.code) == (1, 0, managed.code)
        back = OURS.adopt(managed)
        assert_same(back, t)
        assert tl.shares_memory(back, t) == bool(t.size)


def test_a_managed_export_holds_the_memory_still_until_it_is_deleted():
    before, t = allocated(), tl.arange(4)
    managed = OURS.export(t)
    with pytest.raises(BufferError, match="exported"):
        t.resize_(1000)
    del t
    assert (ctypes.c_int64 * 4).from_address(managed.data)[:] == [0, 1, 2, 3]
    managed.delete()
    assert allocated() == before


def test_read_only_memory_goes_only_where_a_flag_can_say_so():
    t = tl.asarray(b"abc")
    managed = OURS.export(t)
    assert managed.flags == 1
    assert OURS.adopt(managed).readonly
    with pytest.raises(BufferError, match="read-only"):
        OURS.borrow(t)


@pytest.mark.parametrize("export", [OURS.export, OURS.borrow], ids=["export", "borrow"])
def test_only_a_tensor_is_exported(export):
    with pytest.raises(TypeError, match="not numpy.ndarray"):
        export(np.ones(2))


def test_a_borrower_outlives_any_resize_without_touching_another_tensor():
    t, borrowed = tl.ones(2, 3), []
    for shape in [(2, 3), (1,) * 9, (300_000,), (), (900, 1000)]:
        borrowed.append((OURS.borrow(t.resize_(shape).shrink_to_fit()), shape, t.stride()))
    t.resize_(1).shrink_to_fit()
    tl.empty_cache()
    others = [tl.ones(shape) for _, shape, _ in borrowed]
    for bare, shape, strides in borrowed:
        assert bare.facts() == ((2, 64), list(shape), list(strides))
        ctypes.memset(bare.data, 0, 8 * int(np.prod(shape)))
    assert all(other.all() for other in others)


@pytest.mark.unsanitized
def test_borrowing_again_and_again_takes_no_more_memory():
    kept = tl.ones(9)
    tracemalloc.start()
    try:
        for i in range(5000):
            OURS.borrow(kept.resize_(1 + i % 9))
            OURS.borrow(tl.ones(i % 9))
        assert tracemalloc.get_traced_memory()[0] < 20_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (600, 1000)], ids=str)
def test_memory_is_allocated_without_the_gil_and_becomes_a_tensor_that_can_grow(shape):
    before = allocated()
    with ThreadPoolExecutor(2) as pool:
        managed, *unused = pool.map(lambda _: OURS.allocate(*shape), range(4))
        list(pool.map(Managed.delete, unused))
    expected = tl.empty(shape, "f4")
    assert managed.tensor.facts() == ((2, 32), list(shape), list(expected.stride()))
    address, t = managed.data, OURS.adopt(managed)
    assert (t.shape, t.dtype, t.readonly) == (shape, tl.float32, False)
    assert address == (t.data_ptr() if t.size else None)
    assert t.resize_(t.size + 100).fill_(1).sum() == t.size
    del t, expected
    assert allocated() == before


@pytest.mark.parametrize(
    ("extents", "fields", "kind", "words"),
    [
        ([2], {"device_type": 2}, "ValueError", "only on the CPU"),
        ([2], {"code": 17, "bits": 4}, "ValueError", "cannot hold"),
        ([2], {"lanes": 4}, "ValueError", "cannot hold"),
        ([2], {"shape": None}, "ValueError", "no shape"),
        ([2], {"ndim": -1}, "ValueError", "dimensions"),
        ([1] * 65, {}, "ValueError", "dimensions"),
        ([2, -2], {}, "ValueError", "negative"),
        ([2**40, 2**40], {}, "ValueError", "too big"),
        ([2**56], {}, "MemoryError", "cannot allocate"),
    ],
)
def test_a_failed_allocation_reports_one_error(extents, fields, kind, words):
    error = OURS.allocate(*extents, **fields)
    assert error.startswith(kind)
    assert words in error


@pytest.mark.parametrize("flags", [0, 2])
def test_an_adopted_tensor_is_writable_and_is_deleted_once_after_its_last_view(flags):
    producer = Producer(flags=flags)
    with tl.copy_guard():
        row = OURS.adopt(producer.managed)[1].zero_()
    assert (producer.memory.tolist(), producer.deletions) == ([0, 1, 2, 0, 0, 5], [])
    del row
    assert len(producer.deletions) == 1


def test_misaligned_memory_is_adopted_as_a_read_only_copy():
    producer = Producer(byte_offset=1)
    with tl.copy_guard(), pytest.raises(tl.CopyError, match="alignment"):
        OURS.adopt(producer.managed)
    assert producer.deletions == []
    t = OURS.adopt(producer.managed)
    assert (t.tobytes(), t.readonly) == (producer.memory.tobytes()[1:17], True)
    assert len(producer.deletions) == 1


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"major": 2}, BufferError, "version 2"),
        ({"device_type": 2}, BufferError, "device type 2"),
        ({"code": 17, "bits": 4, "flags": 4}, TypeError, "code 17"),
        ({"data": None}, BufferError, "no data"),
    ],
)
def test_what_cannot_be_adopted_is_left_for_the_caller_to_delete(fields, error, words):
    producer = Producer(**fields)
    with pytest.raises(error, match=words):
        OURS.adopt(producer.managed)
    assert producer.deletions == []


def type_with_table(*majors, status=0):
    """Its table gives [[1, 2], [3, 4]], as a Producer does, and its __dlpack__ gives [9]."""

    def export(producer, out):
        out[0] = ctypes.addressof(producer.managed)
        return status

    class WithTable(Producer):
        tables = tuple(Table(major) for major in majors)
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(tables[0]), TABLE, None)

        def __dlpack__(self, **keywords):
            return np.array([9]).__dlpack__(**keywords)

    for table, older in zip(WithTable.tables, WithTable.tables[1:], strict=False):
        table.prev_api = ctypes.addressof(older)
    WithTable.tables[-1].managed_tensor_from_py_object_no_sync = FromObject(export)
    return WithTable


@pytest.mark.parametrize("majors", [[1], [2, 1]], ids=str)
@pytest.mark.parametrize("convert", [tl.from_dlpack, tl.asarray])
def test_a_producers_table_is_used(convert, majors):
    kind = type_with_table(*majors)
    for copy, flags in [(None, 0), (False, 0), (True, 0), (None, 1), (True, 1)]:
        producer = kind(flags=flags)
        t = convert(producer, copy=copy)
        assert (t.tolist(), t.readonly) == ([[1, 2], [3, 4]], flags == 1 and not copy)
        assert tl.shares_memory(t, producer.memory) == (not copy)
        del t
        assert len(producer.deletions) == 1


def test_a_copy_from_a_table_counts_as_a_copy():
    producer = type_with_table(1)(flags=2)
    with pytest.raises(tl.CopyError, match="only export a copy"):
        tl.from_dlpack(producer, copy=False)
    assert len(producer.deletions) == 1


@pytest.mark.parametrize("fields", [{"device_type": 2}, {"device_type": 3}, {"major": 2}], ids=str)
def test_what_may_need_a_wait_or_is_of_another_version_is_asked_for_again(fields):
    producer = type_with_table(1)(**fields)
    assert tl.from_dlpack(producer).tolist() == [9]
    assert len(producer.deletions) == 1


def test_a_table_that_is_inherited_unknown_or_failing_is_passed_over():
    kinds = [type_with_table(2), type_with_table(1, status=-1)]
    for attributes in [{}, {"__dlpack_c_exchange_api__": None}, {"__dlpack_c_exchange_api__": 8}]:
        kinds.append(type("Subclass", (type_with_table(1),), attributes))
    for producer in [kind() for kind in kinds]:
        assert (tl.from_dlpack(producer).tolist(), producer.deletions) == ([9], [])
