import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, run_python, state_of

import tensorlib as tl

LARGE = 700_000
MAKERS = {
    "rand": tl.rand,
    "randn": lambda n, **options: tl.randn(n, tl.float32, **options),
    "randint": lambda n, **options: tl.randint(-5, 2**40, n, **options),
    "randperm": tl.randperm,
}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("size", [5, 50, LARGE])
def test_a_seed_gives_the_same_values_on_any_thread_count(threads, name, size):
    tl.manual_seed(7)
    first, second = MAKERS[name](size), MAKERS[name](size)
    assert first.tobytes() != second.tobytes()
    tl.set_num_threads(2)
    generator = tl.manual_seed(7)
    options = {"generator": generator} if size == LARGE else {}
    assert_same(MAKERS[name](size, **options), first.numpy())
    assert_same(MAKERS[name](size, **options), second.numpy())


@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (512, 512)])
def test_small_tensors_hold_the_generators_own_values(shape):
    ours, numpys = np.random.default_rng(1), np.random.default_rng(1)
    assert_same(tl.rand(shape, generator=ours), numpys.random(shape))
    assert_same(tl.randn(shape, "f4", generator=ours), numpys.standard_normal(shape, "f4"))
    assert_same(tl.randint(9, size=shape, generator=ours), numpys.integers(9, size=shape))
    assert_same(tl.randperm(9, dtype="i1", generator=ours), numpys.permutation(9).astype("i1"))


@pytest.mark.parametrize("kind", ["MT19937", "Philox", "SFC64", "PCG64DXSM"])
def test_any_bit_generator_will_do(kind):
    first, again, other = (
        tl.rand(300_000, generator=np.random.Generator(getattr(np.random, kind)(seed)))
        for seed in (0, 0, 1)
    )
    assert_same(first, again.numpy())
    assert not (first == other).any()


def test_threads_never_get_the_same_numbers():
    generator = tl.manual_seed(0)

    def draw(_):
        parts = [tl.rand(size).numpy() for size in [3, 40] * 1000]
        return np.concatenate([*parts, generator.random(50_000), tl.rand(50_000).numpy()])

    with ThreadPoolExecutor(4) as pool:
        values = np.concatenate(list(pool.map(draw, range(4))))
    assert len(np.unique(values)) == len(values)


def test_no_part_of_a_large_tensor_repeats_another():
    assert len(np.unique(tl.rand(LARGE, generator=np.random.default_rng(0)))) == LARGE


def test_complex_normals_have_variance_one():
    tl.manual_seed(-1)
    values = tl.randn(LARGE, dtype=tl.complex64).numpy()
    assert np.allclose([values.real.var(), values.imag.var()], 0.5, atol=0.01)
    assert tl.rand(100, dtype=tl.complex128).numpy().imag.min() > 0


def test_integers_reach_both_ends():
    tl.manual_seed(0)
    assert set(tl.randint(-2, 3, (40, 5), tl.int8).ravel().tolist()) == {-2, -1, 0, 1, 2}
    assert tl.randint(2**64 - 1, 2**64, dtype=tl.uint64).item() == 2**64 - 1
    assert set(tl.randint(2, size=99, dtype=bool).tolist()) == {False, True}


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("size", [31, 3001])
def test_integers_stay_within_any_bounds_that_their_dtype_holds(dtype, size):
    tl.manual_seed(0)
    least, end = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    for low, high in [(least, end), (least + 1, end), (0, end), (0, 64), (end - 64, end)]:
        values = tl.randint(low, high, size, dtype).tolist()
        quarter = (high - low) // 4
        assert low <= min(values) < low + quarter < high - quarter <= max(values) < high
    for low, high in [(least - 1, 1), (0, end + 1), (-(2**200), 1), (2**200, 2**201)]:
        with pytest.raises(ValueError, match=f"cannot hold all of {low} to {high - 1}"):
            tl.randint(low, high, size, dtype)


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(0, "i8"), (1, "i8"), (2, "?"), (256, "u1"), (65_536, "u2"), (LARGE, "i4"), (LARGE, "i8")],
)
def test_a_permutation_holds_each_number_once(n, dtype):
    assert_same(tl.sort(tl.randperm(n, dtype=dtype)), np.arange(n).astype(dtype))


def test_out_is_resized_or_filled_where_it_lies():
    out = tl.empty(0, tl.float32)
    assert tl.randn(2, 3, out=out) is out
    assert (out.shape, out.dtype) == ((2, 3), tl.float32)
    whole = tl.full((4, 4), -1)
    tl.randperm(4, out=whole[:, 1])
    tl.randint(5, 6, 4, out=whole[:, 2])
    assert np.sort(whole.numpy(), 0).T.tolist() == [[-1] * 4, [0, 1, 2, 3], [5] * 4, [-1] * 4]
    assert (tl.rand_like(out).dtype, tl.randn_like(out).shape) == (tl.float32, (2, 3))
    assert tl.randint_like(whole, 1).tolist() == [[0] * 4] * 4
    assert (tl.rand().shape, tl.randn(out=out).shape) == ((), (2, 3))


class Exhausted(np.random.Generator):
    def fail(self, *arguments, **options):
        raise MemoryError

    random = standard_normal = integers = permutation = fail


@pytest.mark.parametrize("name", MAKERS)
def test_a_failure_while_drawing_leaves_out_as_it_was(name):
    out = MAKERS[name](3)
    before = state_of(out)
    with pytest.raises(MemoryError):
        MAKERS[name](50, out=out, generator=Exhausted(np.random.PCG64()))
    assert state_of(out) == before


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("size", [7, 51, 200_001])
def test_out_gets_the_values_that_a_new_tensor_would(name, size):
    tl.manual_seed(0)
    expected = MAKERS[name](size).numpy()
    whole = tl.zeros(2 * size + 2, expected.dtype)
    for out in whole[1 : size + 1], whole[1:-1:2], tl.empty(3, expected.dtype):
        tl.manual_seed(0)
        whole.zero_()
        assert MAKERS[name](size, out=out) is out
        assert_same(out, expected)
        out.zero_()
        assert not whole.any()


@pytest.mark.parametrize("seeding", ["", "tl.rand(1)", "tl.manual_seed(3)"])
def test_forked_children_repeat_neither_each_other_nor_their_parent(seeding):
    code = f"""
        {seeding}
        def family(depth):
            for _ in range(2 if depth else 0):
                if not os.fork():
                    family(depth - 1)
                    os._exit(0)
                os.wait()
            print(tl.rand().item(), flush=True)
        family(2)
    """
    values = run_python(code).split()
    assert len(set(values)) == 7
    assert (run_python(code).split() == values) == ("seed" in seeding)


FAMILY = """
import multiprocessing, sys
import tensorlib as tl
{at_top}

def family(method, depth):
    for _ in range(2 if depth else 0):
        child = multiprocessing.get_context(method).Process(target=family, args=(method, depth - 1))
        child.start()
        child.join()
    print(tl.rand().item(), flush=True)

if __name__ == "__main__":
    {in_main}
    family(sys.argv[1], int(sys.argv[2]))
"""


@pytest.mark.parametrize(("place", "depth"), [("at_top", 1), ("in_main", 2)])
def test_a_seed_gives_children_the_same_streams_however_they_are_started(place, depth):
    """A spawned child runs the top of the script again."""
    seeding = {"at_top": "", "in_main": "", place: "tl.manual_seed(3), tl.rand()"}
    Path("family.py").write_text(FAMILY.format(**seeding))
    forked, *others = (
        subprocess.check_output([sys.executable, "family.py", method, str(depth)]).split()
        for method in ("fork", "spawn", "forkserver")
    )
    assert len(set(forked)) == 2 ** (depth + 1) - 1
    assert others == [forked, forked]


def test_a_child_forked_while_another_thread_draws_can_draw():
    code = """
        import signal, threading
        lock = tl.manual_seed(0).bit_generator.lock
        holder = threading.Thread(target=lock.acquire)
        holder.start(), holder.join()
        if os.fork() == 0:
            signal.alarm(20)
            tl.rand(3), list(tl.batches(tl.ones(3), 1, shuffle=True))
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code, PYTHONWARNINGS="ignore") == "0"


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("tl.rand(3, out=out)", TypeError, "not int8"),
        ("tl.randn(3, dtype='float8_e5m2')", TypeError, "16 bits or more"),
        ("tl.rand(-1)", ValueError, "negative"),
        ("tl.rand(3, 'f4', dtype='f4')", TypeError, "multiple values"),
        ("tl.randint(9, dtype='i4', out=out)", TypeError, "differs from out's"),
        ("tl.randint(9, out=out.numpy())", TypeError, "must be a Tensor"),
        ("tl.randint(9, out=tl.broadcast_to(out, (2, 2)))", ValueError, "read-only"),
        ("tl.rand(3, generator=0)", TypeError, "default_rng"),
        ("tl.randint(5, 5, 3, out=out)", ValueError, "less than"),
        ("tl.randint(0, 129, 3, out=out)", ValueError, "int8 cannot hold"),
        ("tl.randint(10, (3,))", TypeError, r"size=\(3,\)"),
        ("tl.randint(0, 1.5)", TypeError, "integer"),
        ("tl.randint(0, 2, dtype=float)", TypeError, "integers"),
        ("tl.randperm(200, out=out)", ValueError, "int8 cannot hold"),
        ("tl.randperm(-1, out=out)", ValueError, "negative"),
        ("tl.manual_seed(0.5)", TypeError, "integer"),
    ],
)
def test_a_bad_request_says_why_and_leaves_out_as_it_was(statement, error, words):
    out = tl.zeros(2, tl.int8)
    before = state_of(out)
    with pytest.raises(error, match=words):
        exec(statement, {"tl": tl, "out": out})
    assert state_of(out) == before
