from contextlib import suppress

import numpy as np
import pytest
from support import FREE_THREADED, MIB, assert_same, resident_bytes, state_of

import tensorlib as tl


def assert_refused(t, shape, error, words):
    before = state_of(t)
    for create in (tl.empty, tl.zeros, tl.ones, lambda shape, out: out.resize_(shape)):
        with pytest.raises(error, match=words):
            create(shape, out=t)
        assert state_of(t) == before


def test_the_same_shape_changes_nothing():
    for t in (tl.ones(2, 3).T, tl.ones(1).expand(3, 2)):
        before = state_of(t)
        assert tl.empty(3, 2, out=t) is t
        assert state_of(t) == before


def test_read_only_and_strided_tensors_are_refused():
    assert_refused(tl.ones(2, 3).T, 6, ValueError, "not contiguous")
    assert_refused(tl.frombuffer(bytes(16)), 1, ValueError, "read-only")


def test_a_view_never_grows_over_its_neighbours():
    t = tl.zeros(3, 2)
    assert_refused(t[0], 6, ValueError, r"clone\(\)")
    assert t.tolist() == [[0, 0]] * 3
    assert_refused(tl.from_numpy(np.zeros(6))[:2], 3, ValueError, r"clone\(\)")
    assert_refused(tl.from_numpy(t.numpy()[0]), 3, ValueError, r"clone\(\)")
    assert t[1].resize_(2, 1).resize_(1).shape == (1,)


def test_a_view_that_is_the_last_user_may_grow():
    t = tl.arange(6)[2:4]
    assert t.resize_(4).tolist() == [2, 3, 4, 5]
    assert t.resize_(1000)[:4].tolist() == [2, 3, 4, 5]


def test_an_empty_view_at_an_odd_address_grows_aligned():
    t = tl.zeros(9, tl.uint8)[1:][1:][3:4].resize_(0).view(tl.float64)
    assert t.resize_(3).data_ptr() % 8 == 0


def test_a_shape_that_fits_moves_and_frees_nothing():
    t = tl.arange(12)
    address = t.data_ptr()
    assert tl.empty(0, out=t).storage_nbytes == 96
    assert_same(tl.empty(1, 1, 1, 1, 2, 1, 3, 2, out=t), np.arange(12).reshape(t.shape))
    assert t.resize_(()).item() == 0
    assert t.data_ptr() == address


def test_growth_keeps_the_bytes_and_views_follow():
    t = tl.arange(4)
    view = t[1:3]
    t.resize_(1_000_000)
    t[2] = -1
    assert (t[:4].tolist(), view.tolist()) == ([0, 1, -1, 3], [1, -1])


def test_growing_row_by_row_seldom_moves():
    t, sizes = tl.empty(0, 8), set()
    for rows in range(1, 20_000):
        t.resize_(rows, 8)[-1] = rows
        sizes.add(t.storage_nbytes)
    assert len(sizes) < 30
    assert_same(t[:, 3], np.arange(1.0, 20_000))


def test_foreign_memory_cannot_grow():
    x = tl.from_numpy(np.ones(2))
    assert_refused(x, 5_000_000, BufferError, "foreign")
    assert x.resize_(1).resize_(2).tolist() == [1, 1]


@pytest.mark.parametrize(
    "export", [np.from_dlpack, np.asarray, memoryview, tl.Tensor.numpy, tl.Tensor.__dlpack__]
)
@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[1:]])
def test_exported_memory_grows_again_once_the_export_is_gone(export, part):
    t = tl.arange(3)
    held = export(part(t))
    assert_refused(t, 1000, BufferError, "exported")
    del held
    assert t.resize_(1000)[:3].tolist() == [0, 1, 2]


def test_an_export_keeps_its_own_shape():
    t = tl.zeros([1] * 5 + [2, 3])
    view = memoryview(t)
    t.resize_(2)
    assert view.shape[-2:] == (2, 3)


def test_impossible_sizes_change_nothing():
    assert_refused(tl.ones(2), 2**50, MemoryError, "cannot allocate")
    assert_refused(tl.ones(2), 2**62, ValueError, "too big")
    assert_refused(tl.ones(2), -1, ValueError, "negative")
    assert_refused(tl.ones(9, "u1")[8:], 2**63 - 1, MemoryError, "cannot allocate")


CREATORS = {
    "zeros": lambda lib, **kw: lib.zeros((2, 3), **kw),
    "ones": lambda lib, **kw: lib.ones((2, 3), **kw),
    "full": lambda lib, **kw: lib.full((2, 3), 2.5, **kw),
    "arange": lambda lib, **kw: lib.arange(7, **kw),
    "linspace": lambda lib, **kw: lib.linspace(0, 9, 4, **kw),
    "eye": lambda lib, **kw: lib.eye(3, 2, **kw),
    "ones_like": lambda lib, **kw: lib.ones_like([1.5, 2], **kw),
}


@pytest.mark.parametrize("create", CREATORS.values(), ids=CREATORS)
def test_creators_resize_and_fill_out_in_its_dtype(create):
    expected = create(np, dtype="i2")
    for out in (tl.full(1, 9, "i2"), tl.full(expected.shape[::-1], 9, "i2").T):
        assert create(tl, out=out) is out
        assert_same(out, expected)
    out = tl.ones(1, "i2")
    with pytest.raises(TypeError, match="differs from out's dtype"):
        create(tl, dtype="f4", out=out)
    assert out.tolist() == [1]
    with pytest.raises(TypeError, match="must be a Tensor"):
        create(tl, out=np.ones(1))
    with pytest.raises(ValueError, match="read-only"):
        create(tl, out=out.expand(expected.shape))


def test_a_bad_fill_value_leaves_out_alone():
    out = tl.ones(2, "u1")
    for value, error in [(300, OverflowError), ([1, 2], ValueError), ("x", ValueError)]:
        with pytest.raises(error):
            tl.full(50, value, out=out)
        assert out.tolist() == [1, 1]


def test_the_fill_value_may_live_in_out():
    out = tl.tensor([3, 4])
    assert tl.full((500, 2), out, out=out)[-1].tolist() == [3, 4]


def test_shrink_to_fit_frees_what_no_other_view_uses():
    before = tl.memory_stats()["allocated"]
    t = tl.arange(1_000_000)
    address = t.data_ptr()
    assert t.shrink_to_fit().data_ptr() == address
    column = t.view(1000, 1000)[:, 3]
    assert t.resize_(0).shrink_to_fit().storage_nbytes == 0
    assert tl.memory_stats()["allocated"] - before == 8_000_000
    assert_same(column.shrink_to_fit(), np.arange(3, 1_000_000, 1000))
    assert tl.memory_stats()["allocated"] - before == 8000


def test_shrink_to_fit_makes_a_foreign_tensor_independent():
    a = np.ones(2)
    t = tl.from_numpy(a).shrink_to_fit().resize_(100)
    t[0] = 5
    assert a[0] == 1


LEAVING = {
    "grow": lambda t: t.resize_(4 * t.size),
    "shrink": lambda t: t.resize_(1).shrink_to_fit(),
}


@pytest.mark.parametrize("leave", LEAVING.values(), ids=LEAVING)
@pytest.mark.parametrize("count", [10, 5000, 2_000_000])
def test_a_consumer_that_keeps_the_pointer_touches_no_other_tensor(leave, count):
    t = tl.ones(count)
    stale = np.ndarray(count, buffer=t)
    leave(t)
    tl.empty_cache()
    others = [tl.zeros(count) for _ in range(4)]
    stale[:] = 7
    assert not any(other.numpy().any() for other in others)
    assert t[0] == 1


@pytest.mark.unsanitized
def test_such_a_consumer_holds_addresses_but_no_pages():
    t = tl.ones(100 * MIB, "u1")
    stale = np.ndarray(t.shape, "u1", buffer=t)
    before = resident_bytes()
    t.resize_(0).shrink_to_fit()
    assert before - resident_bytes() > 90 * MIB
    assert stale[-1] == 0


class Saboteur:
    """An integer that moves and shrinks a tensor when it is read."""

    def __init__(self, t, value):
        self.t, self.value = t, value

    def __index__(self):
        self.t.resize_(1).shrink_to_fit()
        return self.value

    __float__ = lambda self: float(self.__index__())  # noqa: E731


@pytest.mark.parametrize(
    "statement",
    [
        "t[n(900)]",
        "t[n(900)] = 1",
        "t[0, n(0) :]",
        "t.view(n(1000), 100)",
        "t.narrow(0, n(900), 5)",
        "t.as_strided((n(5000),), (1,))",
        "t.swapaxes(n(0), 1)",
        "t.permute(n(1), 0)",
        "t.unfold(0, n(500), 1)",
        "t.diagonal(n(0))",
        "t.flatten(n(1))",
        "t.copy_([n(1)] * 100)",
    ],
)
def test_arguments_that_resize_the_tensor_are_checked_against_its_new_shape(statement):
    t = tl.zeros(1000, 100)
    # Without the GIL a method works on the tensor as it was when the call began.
    outcome = suppress if FREE_THREADED else pytest.raises
    with outcome((IndexError, ValueError)):
        exec(statement, {"t": t, "n": lambda value: Saboteur(t, value)})
    assert t.tolist() == [0]
