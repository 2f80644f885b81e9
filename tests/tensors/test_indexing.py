import warnings

import numpy as np
import pytest
from numpy.exceptions import ComplexWarning
from support import CASTABLE_DTYPES, DTYPES, assert_same, random_array, random_index, random_shape

import tensorlib as tl


def test_random_assignments_broadcast_and_cast_as_numpy_does(rng):
    warnings.simplefilter("ignore", ComplexWarning)
    for _ in range(3000):
        a = random_array(rng, random_shape(rng), rng.choice(DTYPES))
        t = tl.tensor(a)
        index = random_index(rng, a.shape)
        shape = [rng.choice([n, n, 1]) for n in a[index].shape[rng.randint(0, 1) :]]
        value = random_array(rng, shape[::-1], rng.choice(CASTABLE_DTYPES)).T
        a[index] = value
        t[index] = rng.choice([np.asarray, tl.asarray])(value)
        assert_same(t, a)


@pytest.mark.parametrize("side", [7, 600])
def test_overlapping_assignments_act_as_if_the_source_were_copied_first(rng, threads, side):
    def random_window(height, width):
        top, left = rng.randint(0, side - height), rng.randint(0, side - width)
        steps, flipped = (rng.choice([1, -1]), rng.choice([1, -1])), rng.random() < 0.5
        window = np.s_[top : top + height, left : left + width]
        return lambda x: (x.T if flipped else x)[window][:: steps[0], :: steps[1]]

    for _ in range(3000 // side):
        a = np.arange(side * side).reshape(side, side)
        t = tl.tensor(a)
        height, width = rng.randint(1, side), rng.randint(1, side)
        target, source = random_window(height, width), random_window(rng.choice([height, 1]), width)
        target(a)[...] = source(a).copy()
        target(t)[...] = source(t)
        assert_same(t, a)


def test_shifting_columns_in_place():
    x = tl.tensor([[1, 2, 3], [4, 5, 6]])
    x[:, 1:] = x[:, :-1]
    assert x.tolist() == [[1, 1, 2], [4, 4, 5]]


def test_overlap_is_judged_by_address_not_by_storage():
    a = np.arange(200_000)
    tl.from_numpy(a[::-1])[...] = tl.from_numpy(a)
    assert np.array_equal(a, np.arange(200_000)[::-1])


def test_a_target_that_overlaps_itself_gets_the_same_values_on_any_thread_count(threads):
    source = tl.arange(3000 * 400).reshape(3000, 400)
    t = tl.zeros(3000 * 2 + 398, tl.int64)
    t.as_strided((3000, 400), (2, 1)).copy_(source)
    expected = np.zeros(t.shape, np.int64)
    for row in range(3000):
        expected[2 * row : 2 * row + 400] = source[row]
    assert_same(t, expected)


def test_a_full_index_is_a_scalar_copy():
    t = tl.tensor([1, 2])
    t[0], t[1] = t[1], t[0]
    assert t.tolist() == [2, 1]
    t[0] += 1
    element = alias = t[1]
    element *= 5
    assert (t.tolist(), element.item(), alias.item()) == ([3, 1], 5, 1)
    with pytest.raises(ValueError, match=r"t\[i, ...\]"):
        t[0].fill_(1)
    t[0, ...].fill_(9)
    assert t[0] == 9
    assert t[t[1]] == t[np.int8(1)] == 1


def test_extreme_slices_are_clipped():
    t = tl.arange(5)
    for index in np.s_[:: 2**62, :: -(2**63), -(10**30) : 10**30, 10**30 :: -(10**30), 4:1]:
        assert_same(t[index], np.arange(5)[index])


def test_iteration_goes_over_the_first_axis():
    t = tl.arange(6).reshape(3, 2)
    assert [row.tolist() for row in t] == t.tolist()
    assert [int(x) for x in reversed(t[0])] == [1, 0]
    for operation in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            operation(tl.tensor(1))


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("t[2]", IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        ("t[0, -4] = 1", IndexError, "index -4 is out of bounds for axis 1 with size 3"),
        ("t[10**30]", IndexError, "index"),
        ("t[0, 0, 0]", IndexError, "too many"),
        ("t[(None,) * 500]", IndexError, "too many"),
        ("t[..., ...]", IndexError, "one ellipsis"),
        ("t[1.0]", IndexError, "float"),
        ("t['row']", IndexError, "str"),
        ("t[b'01']", IndexError, "bytes"),
        ("t[np.zeros(2)]", IndexError, "ndarray of float64"),
        ("t[np.zeros(0)]", IndexError, "ndarray of float64"),
        ("t[[0, None]]", IndexError, "list"),
        ("t[[0, 1, 2]] = 1", IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        ("t[None, 0, [0, -4]] = 1", IndexError, "index -4 is out of bounds for axis 1 with size 3"),
        ("t[[2**64 - 1]] = 1", IndexError, f"index {2**64 - 1} is out"),
        ("t[np.array([-(2**63)])]", IndexError, f"index -{2**63} is out"),
        ("t[[0], [0], [0]]", IndexError, "too many"),
        ("t[(True,) * 65]", IndexError, "too many"),
        ("t[np.zeros([1] * 64, int)]", IndexError, "65 dimensions"),
        ("t[:, [True, True]] = 1", IndexError, r"shape \(2,\) does not match axis 1, .* size 3"),
        ("t[[0, 1], [0, 1, 2]] = 1", IndexError, r"shapes \(2,\) and \(3,\)"),
        ("t[[0, 1]] = [1, 2]", ValueError, r"shape \(2,\) into shape \(2, 3\)"),
        ("t[[0, 1]] = np.array([1, 2, np.nan])", RuntimeWarning, "invalid value"),
        ("t[np.broadcast_to(0, 2**59)]", MemoryError, "allocate"),
        ("t.expand(2, 2, 3)[[0]] = 1", ValueError, "read-only"),
        ("t[::0]", ValueError, "zero"),
        ("t[0.5:]", TypeError, "slice indices"),
        ("del t[0]", ValueError, "delete"),
        ("t[0] = [1, 2]", ValueError, r"shape \(2,\) into shape \(3,\)"),
        ("t[0] = [1, 2, 300]", OverflowError, "300"),
        ("t[0] = [1, 2, [3]]", ValueError, "sequence"),
        ("t[0] = -1", OverflowError, "-1"),
        ("t[0, 0] = [1]", ValueError, "sequence"),
        ("t.view('i1')[0] = np.int64(300)", OverflowError, "300"),
        ("t[0] = np.array([1, 2, np.nan])", RuntimeWarning, "invalid value"),
        ("t[0] = None", TypeError, "NoneType"),
        ("t[0] = np.ones(3, complex)", ComplexWarning, "imaginary"),
        ("t.fill_([1, 2, 3])", ValueError, "one value"),
        ("t += 0.5", TypeError, "cast"),
    ],
)
def test_a_failed_access_says_why_and_changes_nothing(statement, error, words):
    t = tl.zeros(2, 3, tl.uint8)
    with pytest.raises(error, match=words):
        exec(statement, {"np": np, "t": t})
    assert t.tobytes() == bytes(6)
