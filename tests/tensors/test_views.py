import warnings

import numpy as np
import pytest
from numpy.exceptions import AxisError, ComplexWarning
from numpy.lib.stride_tricks import sliding_window_view
from support import CASTABLE_DTYPES, assert_same, random_array, random_index, random_shape

import tensorlib as tl


def random_factors(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        factor = rng.choice([f for f in range(1, 7) if size % f == 0])
        shape.append(factor)
        size //= factor
    shape.insert(rng.randint(0, len(shape)), rng.choice([size, -1]))
    return tuple(shape)


def random_step(rng, a):
    """One operation, as (for a tensor, for an array). It may be one that NumPy refuses."""
    axis, other = (rng.randint(-a.ndim, a.ndim) for _ in range(2))
    order = rng.sample(range(a.ndim), a.ndim)
    index, shape, dtype = (
        random_index(rng, a.shape),
        random_factors(rng, a.size),
        rng.choice(CASTABLE_DTYPES),
    )
    wide = (2, *(rng.randint(0, 3) if n == 1 else n for n in a.shape))
    k, size, step, letter = (
        rng.randint(-2, 2),
        rng.randint(1, 3),
        rng.randint(1, 3),
        rng.choice("CF"),
    )

    def windows(a):
        every = sliding_window_view(a.view(f"V{a.itemsize}"), size, axis).view(a.dtype)
        return every[(slice(None),) * (axis % a.ndim) + (slice(None, None, step),)]

    def reshaped(a):
        result = a.reshape(shape, order=letter)
        return result if np.may_share_memory(a, result) or not a.size else result.copy()

    same = [
        lambda x: x[index],
        lambda x: x[index],
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x.swapaxes(axis, other),
        lambda x: x.squeeze(),
        lambda x: x.diagonal(k, axis, other),
        lambda x: x.ravel(letter),
        lambda x: x.flatten(letter),
        lambda x: x.flatten("K" if all(a.strides) and a.flags.writeable else "A"),
        lambda x: x.astype(dtype, order="C"),
        lambda x: x.transpose(tuple(order)),
        lambda x: x.real,
    ]
    return rng.choice(
        [
            *((operation, operation) for operation in same),
            (lambda t: t.reshape(shape, order=letter), reshaped),
            (lambda t: t.view(shape), lambda a: a.reshape(shape, copy=False)),
            (lambda t: t.view(*shape), lambda a: a.reshape(shape, copy=False)),
            (lambda t: t.permute(order), lambda a: a.transpose(order)),
            (lambda t: t.unsqueeze(axis), lambda a: np.expand_dims(a, axis)),
            (
                lambda t: tl.expand_dims(t, (axis, other)),
                lambda a: np.expand_dims(a, (axis, other)),
            ),
            (lambda t: t.flip(axis), lambda a: np.flip(a, axis)),
            (lambda t: tl.moveaxis(t, axis, other), lambda a: np.moveaxis(a, axis, other)),
            (lambda t: t.expand(wide), lambda a: np.broadcast_to(a, wide)),
            (lambda t: t.unfold(axis, size, step), windows),
            (lambda t: t.contiguous(), lambda a: np.asarray(a, order="C")),
        ]
    )


@pytest.mark.parametrize("batch", range(8))
def test_random_chains_match_numpy_and_share_memory_when_it_does(rng, batch):
    warnings.simplefilter("ignore", ComplexWarning)
    compared = 0
    for _ in range(400):
        a = first_array = random_array(rng, random_shape(rng), rng.choice(CASTABLE_DTYPES))
        t = first_tensor = tl.tensor(a)
        for _ in range(6):
            on_tensor, on_array = random_step(rng, a)
            try:
                a = on_array(a)
            except ValueError as refusal:
                with pytest.raises(AxisError if isinstance(refusal, AxisError) else ValueError):
                    on_tensor(t)
                continue
            t = on_tensor(t)
            assert_same(t, a)
            assert t.is_contiguous() == a.flags.c_contiguous
            assert tl.shares_memory(t, first_tensor) == np.shares_memory(a, first_array)
            if a.size:
                used = [axis for axis in range(a.ndim) if a.shape[axis] > 1]
                assert [t.strides[axis] for axis in used] == [a.strides[axis] for axis in used]
            compared += 1
            if a.size > 5000:
                break
    assert compared > 1500


def test_a_refused_view_gives_the_facts_and_the_way_out():
    with pytest.raises(ValueError) as refusal:
        tl.zeros(2, 3).T.view(6)
    assert str(refusal.value) == (
        "cannot view shape (3, 2) with strides (8, 24) as (6,): axes 0 and 1 are not adjacent in "
        "memory. reshape() or contiguous() would copy."
    )


def test_reshape_copies_only_as_told():
    t = tl.arange(6).reshape(2, 3)
    assert tl.shares_memory(t.reshape(6), t)
    assert not tl.shares_memory(t.reshape(6, copy=True), t)
    assert t.T.reshape(6).tolist() == [0, 3, 1, 4, 2, 5]
    with pytest.raises(ValueError, match="axes 0 and 1"):
        t.T.reshape(6, copy=False)


def test_an_empty_shape_cannot_be_inferred_but_can_be_flattened():
    t = tl.zeros(0, 2, 3)
    with pytest.raises(ValueError, match="flatten"):
        t.reshape(0, -1)
    assert t.flatten(1).shape == (0, 6)


def test_flatten_takes_pytorchs_arguments_and_always_copies():
    t = tl.arange(24).reshape(2, 3, 4)
    assert t.flatten(0, 1).shape == (6, 4)
    assert t.flatten(start_dim=-2).shape == (2, 12)
    assert tl.tensor(5).flatten(0).tolist() == [5]
    assert not tl.shares_memory(t.flatten(1, 1), t)


def test_viewing_as_another_dtype_matches_numpy(rng):
    for _ in range(2000):
        a = random_array(rng, random_shape(rng, 2, 8), rng.choice(CASTABLE_DTYPES))
        index, dtype = random_index(rng, a.shape), rng.choice(CASTABLE_DTYPES)
        t = tl.tensor(a)[index]
        try:
            expected = t.numpy().view(dtype)
        except ValueError:
            expected = None
        if expected is not None and expected.flags.aligned:
            assert_same(t.view(dtype), expected)
            assert t.view(dtype=dtype).data_ptr() == t.data_ptr()
        elif t.size:
            with pytest.raises(ValueError, match="cannot view"):
                t.view(dtype)


def test_the_parts_of_complex_numbers_are_views():
    t = tl.tensor([1 + 2j, 3 + 4j], tl.complex64)
    t.imag[0] = 7
    t.real[1] = 8
    t.real *= 2
    assert t.tolist() == [2 + 7j, 16 + 4j]
    zeros = tl.ones(2).imag
    assert zeros.tolist() == [0, 0]
    assert zeros.readonly


def test_narrow_expand_and_as_strided():
    t = tl.arange(12).reshape(3, 4)
    assert t.narrow(1, -3, 2).tolist() == [[1, 2], [5, 6], [9, 10]]
    assert t[:, :1].expand(2, -1, 3).shape == (2, 3, 3)
    assert t[1].as_strided((2, 2), (4, 1)).tolist() == [[4, 5], [8, 9]]
    assert t.as_strided((3,), (-5,), 11).tolist() == [11, 6, 1]
    assert (t[1:, 2:].stride(), t[1:, 2:].storage_offset(), t.stride(-2)) == ((4, 1), 6, 4)


@pytest.mark.parametrize("cuts", [1, 4, 9, [], [2, -1], [5, 1, 99], [-99, 3], np.array([1, 1])])
def test_parts_lie_where_numpys_do(cuts):
    a = np.arange(24).reshape(4, 6)[::-1]
    for axis in (0, -1):
        ours, theirs = tl.array_split(a, cuts, axis), np.array_split(a, cuts, axis)
        for mine, expected in zip(ours, theirs, strict=True):
            assert_same(mine, expected)
            assert tl.shares_memory(mine, a) == bool(mine.size)


def test_split_and_unstack_give_views():
    a = np.arange(12).reshape(2, 6)
    t = tl.from_numpy(a)
    for cuts in (3, [1, 4], [4, 2, 9]):
        for mine, theirs in zip(tl.split(t, cuts, 1), np.split(a, cuts, 1), strict=True):
            assert_same(mine, theirs)
    assert [column.tolist() for column in tl.unstack(t, axis=1)] == a.T.tolist()
    tl.unstack(t[0])[2].fill_(-1)
    assert a[0, 2] == -1


def test_transpose_with_two_integers_points_to_swapaxes():
    with pytest.warns(UserWarning, match="swapaxes") as caught:
        assert tl.zeros(2, 3).transpose(0, 1).shape == (2, 3)
    assert caught[0].filename == __file__
    assert tl.zeros(2, 3).transpose(1, 0).shape == (3, 2)
    with pytest.raises(ValueError, match="swapaxes"):
        tl.zeros(2, 3, 4).transpose(0, 1)


@pytest.mark.parametrize(
    "make", [lambda t: t.expand(2, 2, 2), lambda t: tl.broadcast_to(t, (2, 2)), tl.Tensor.diagonal]
)
def test_read_only_is_inherited_by_views_and_exports_but_not_by_copies(make):
    t = make(tl.ones(2, 2))
    assert t[...].T.as_strided((1,), (1,)).readonly
    assert memoryview(t).readonly
    assert not t.numpy().flags.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        t.numpy().flags.writeable = True
    with pytest.raises(ValueError, match="read-only"):
        t[...] = 0
    assert not t.clone().readonly


def test_sixty_four_dimensions_work_and_no_more():
    t = tl.arange(4).reshape((2, *[1] * 62, 2))
    assert t.T.contiguous().squeeze().tolist() == [[0, 2], [1, 3]]
    assert t.flip(63).numpy().ndim == 64
    for grow in (lambda: t.unsqueeze(0), lambda: t.unfold(0, 1, 1), lambda: tl.empty([1] * 65)):
        with pytest.raises(ValueError, match="at most 64"):
            grow()
    with pytest.raises(IndexError, match="65"):
        t[None]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("t.reshape(5, -1)", ValueError, "size 12"),
        ("t.reshape(-1, -1)", ValueError, "only one"),
        ("t.reshape(2**40, 2**40)", ValueError, "overflows"),
        ("t.reshape(3.0, 4)", TypeError, "float"),
        ("t.reshape()", TypeError, "missing"),
        ("t.reshape(12, order='K')", ValueError, "order"),
        ("t.swapaxes(0, 2)", AxisError, "axis 2 is out of bounds"),
        ("t.permute(0, 0)", ValueError, "repeated"),
        ("t.squeeze(0)", ValueError, "extent is not 1"),
        ("t.squeeze(dim=0)", TypeError, "NumPy's keywords"),
        ("t.flatten(1, 0)", ValueError, "after"),
        ("t.narrow(0, 4, 0)", IndexError, "narrow"),
        ("t.narrow(0, 1, 3)", ValueError, "narrow"),
        ("t.expand(3, 5)", ValueError, "broadcast"),
        ("t.expand(-1, 3, 4)", ValueError, "negative"),
        ("t.expand(2**62, 3, 4)", ValueError, "too big"),
        ("t.unfold(0, 4, 1)", ValueError, "unfold"),
        ("t.unfold(0, 1, 0)", ValueError, "step"),
        ("t.as_strided((13,), (1,))", ValueError, "outside the storage of 96 bytes"),
        ("t.as_strided((2,), (-1,))", ValueError, "outside"),
        ("t.as_strided((1,), (1,), 2**62)", ValueError, "outside"),
        ("t.as_strided((3,), (2**62,))", ValueError, "too big"),
        ("t.as_strided((3,), (1, 1))", ValueError, "1 strides"),
        ("t.view(tl.uint8)[:, 1:9].view(tl.int64)", ValueError, "aligned"),
        ("t.view('U1')", TypeError, "cannot hold"),
        ("tl.split(t, 2)", ValueError, "equal parts"),
        ("tl.moveaxis(t, (0, 1), 0)", ValueError, "destinations"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, {"tl": tl, "t": tl.zeros(3, 4)})
