"""Masks, and positions of single elements, in tensors large enough for blocks and threads."""

import warnings

import numpy as np
import pytest
from support import assert_same

import tensorlib as tl

ONE_OF_EACH_SIZE = ["u1", "i2", "f4", "f8", "c16"]


def numbered(shape, dtype):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def patchy(shape, seed=0):
    """Stretches that are all false, sparse, random and all true."""
    rng, size = np.random.default_rng(seed), int(np.prod(shape))
    density = rng.choice([0, 0.01, 0.5, 1], size // 600 + 1).repeat(600)[:size]
    return (rng.random(size) < density).reshape(shape)


@pytest.mark.parametrize("shape", [(0, 3), (7,), (300_001,), (50_000, 3), (301, 700), (9, 11, 130)])
def test_nonzero_lists_coordinates_in_c_order(shape):
    mask = patchy(shape)
    for a in (mask, mask.T, mask * np.int8(-128), np.where(mask, np.nan, -0.0)):
        for ours, theirs in zip(tl.nonzero(a), np.nonzero(a), strict=True):
            assert_same(ours, theirs)
        assert_same(tl.count_nonzero(a), np.int64(np.count_nonzero(a)))


def test_every_pattern_of_eight_flags_is_found():
    flags = np.unpackbits(np.arange(256, dtype="u1")) * np.arange(2048).astype("u1").clip(1)
    assert_same(tl.where(flags)[0], np.flatnonzero(flags))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_masks_read_and_write_what_they_do_in_numpy(dtype):
    a, other = numbered((301, 500), dtype), numbered((500, 301), dtype).T
    t, mask = tl.tensor(a), patchy(a.shape)
    assert_same(t[mask], a[mask])
    assert_same(t.T[mask.T], a.T[mask.T])
    t[mask] = a[mask] = 3
    t[:, mask[4]] = a[:, mask[4]] = 4
    assert_same(t, a)
    for where in (patchy((500, 301), 1).T, mask[:, :1], mask[7]):
        tl.copyto(t[:, ::-1], other, where=where)
        np.copyto(a[:, ::-1], other, where=where)
        assert_same(t, a)
        t.masked_fill_(~where, 5)
        np.copyto(a, 5, where=~where)
        assert_same(t, a)


def test_a_masked_write_reads_its_mask_and_source_first():
    a = patchy(5000)
    t = tl.tensor(a)
    t[t[::-1]] = a[a[::-1].copy()] = False
    assert_same(t, a)
    a, mask = numbered(5000, "f4"), patchy(4999)
    t = tl.tensor(a)
    tl.copyto(t[1:], t[:-1], where=mask)
    np.copyto(a[1:], a[:-1].copy(), where=mask)
    assert_same(t, a)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_elements_are_taken_and_put_along_any_axis(dtype, axis):
    rng, a = np.random.default_rng(0), numbered((20, 30, 130), dtype)
    t, extent = tl.tensor(a), a.shape[axis]
    shape = (*a.shape[:axis], extent + 3, *a.shape[axis + 1 :])
    index = rng.integers(-extent, extent, shape)
    for chosen in (index, index.astype("i2"), index[:1], index[::-1, :, :1]):
        taken = np.take_along_axis(a, chosen, axis)
        assert_same(tl.take_along_axis(t, chosen, axis), taken)
        values = numbered(taken.shape, dtype)
        tl.put_along_axis(t, chosen, values, axis)
        np.put_along_axis(a, chosen, values, axis)
        assert_same(t, a)
    corner = index[:9, :9, :9] % 9
    assert_same(t.gather(axis, corner), np.take_along_axis(a[:9, :9, :9], corner, axis))


def test_columns_are_taken_and_put_in_rows_that_lie_a_power_of_two_apart(threads):
    a = numbered((200, 1024), "f4")
    t, index = tl.tensor(a)[:, :1001], np.random.default_rng(0).integers(200, size=(90, 1001))
    assert_same(tl.take_along_axis(t, index, 0), np.take_along_axis(a[:, :1001], index, 0))
    for lib, target in ((tl, t), (np, a[:, :1001])):
        lib.put_along_axis(target, index, -numbered(index.shape, "f4"), 0)
    assert_same(t, a[:, :1001])


@pytest.mark.parametrize("wrong", [300, -301, 2**63 - 1, -(2**63)])
def test_one_wrong_position_among_many_is_named_and_nothing_is_written(wrong):
    t, index = tl.zeros(300, 300), np.zeros((300, 300), "i8")
    index[-1, -2] = wrong
    for call in (
        lambda: tl.take_along_axis(t, index, 1),
        lambda: tl.put_along_axis(t, index, 1, 0),
        lambda: t.gather(1, index),
        lambda: t.index_add_(0, index[-1], tl.ones(300, 300)),
        lambda: t[0][index],
        lambda: t[index * 0, index],
    ):
        with pytest.raises(IndexError, match=str(wrong)):
            call()
    assert not t.any()


def test_a_put_reads_its_index_and_values_first():
    a = np.random.default_rng(0).integers(50, size=(50, 50))
    t = tl.tensor(a)
    tl.put_along_axis(t, t, t.T, 1)
    np.put_along_axis(a, a.copy(), a.T.copy(), 1)
    assert_same(t, a)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_index_add_adds_in_order_on_several_threads(dtype, axis):
    rng = np.random.default_rng(0)
    a, source = (rng.random((2, 300, 300)) * 100).astype(dtype)
    index, t = rng.integers(40, size=300), tl.tensor(a)
    t.index_add_(axis, index, tl.from_numpy(source))
    np.add.at(a, (slice(None),) * axis + (index,), source)
    assert_same(t, a)


def test_an_overflow_in_index_add_warns_or_is_undone():
    t, index, source = tl.ones(200, 100, tl.float32), [1] * 200, tl.full((200, 100), 3e38, "f4")
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        t.index_add_(0, index, source)
    assert (t == 1).all()
    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()
        t.index_add_(0, index, source)
    assert ["overflow" in str(warning.message) for warning in caught] == [True]
    assert tl.isinf(t).sum() == 100


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_rows_that_are_gathered_as_columns_come_in_c_order(dtype):
    a, rows = numbered((3, 200, 333), dtype), np.random.default_rng(0).integers(-200, 200, 301)
    t = tl.tensor(a)
    assert_same(t[0].T[:, rows], a[0].T[:, rows])
    assert t[0].T[:, rows].is_contiguous()
    assert_same(t.permute(2, 0, 1)[..., rows], a.transpose(2, 0, 1)[..., rows])
    out = tl.empty(301, 333, "c16").T[::-1]
    assert_same(t[1].T.take(rows, 1, out), a[1].T[:, rows].astype("c16"))
    many = np.resize(rows, 1024)
    assert_same(t[2].T[:, many], a[2].T[:, many])


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
def test_bincount_counts_many_numbers_and_refuses_a_negative_one(dtype, threads):
    a = np.random.default_rng(0).integers(100, size=70_001).astype(dtype)
    assert_same(tl.bincount(a), np.bincount(a))
    assert_same(tl.bincount(a[::-2], minlength=300), np.bincount(a[::-2], minlength=300))
    with pytest.raises(ValueError, match="negative"):
        tl.bincount(np.append(a, [-1]))
    with pytest.raises(ValueError, match="negative"):
        tl.bincount(np.append([-1], a[1:]))
