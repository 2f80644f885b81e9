import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, run_python, state_of

import tensorlib as tl
from tensorlib import _random

LARGE = 700_000
FLOATS = ["float16", "bfloat16", "float32", "float64"]
MAKERS = {
    "rand": tl.rand,
    "randn": lambda n, **options: tl.randn(n, tl.float32, **options),
    "randint": lambda n, **options: tl.randint(-5, 2**40, n, **options),
    "randperm": tl.randperm,
}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("size", [50, LARGE])
def test_a_seed_gives_the_same_values_on_any_thread_count(threads, name, size):
    tl.manual_seed(7)
    first, second = MAKERS[name](size), MAKERS[name](size)
    assert first.tobytes() != second.tobytes()
    tl.set_num_threads(2)
    generator = np.random.default_rng(7)
    assert_same(MAKERS[name](size, generator=generator), first.numpy())
    assert_same(MAKERS[name](size, generator=generator), second.numpy())


def test_small_tensors_hold_the_generators_own_values():
    ours, numpys = np.random.default_rng(1), np.random.default_rng(1)
    assert_same(tl.rand(2, 3, generator=ours), numpys.random((2, 3)))
    assert_same(tl.randn((4,), generator=ours), numpys.standard_normal(4))
    assert_same(tl.randint(9, size=5, generator=ours), numpys.integers(9, size=5))


def test_no_part_of_a_large_tensor_repeats_another():
    assert len(np.unique(tl.rand(LARGE, generator=np.random.default_rng(0)))) == LARGE


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_have_their_distribution(dtype):
    tl.manual_seed(0)
    uniform, normal = tl.rand(LARGE, dtype=dtype), tl.randn(LARGE, dtype)
    assert uniform.dtype == normal.dtype == getattr(tl, dtype)
    uniform, normal = uniform.double().numpy(), normal.double().numpy()
    assert 0 <= uniform.min() < uniform.max() < 1
    assert np.allclose(np.histogram(uniform, 8, (0, 1))[0], LARGE / 8, rtol=0.02)
    assert np.allclose(np.quantile(normal, [0.025, 0.5, 0.8413]), [-1.96, 0, 1], atol=0.02)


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


@pytest.mark.parametrize("n", [0, 1, 256, LARGE])
def test_a_permutation_holds_each_number_once(n):
    assert np.array_equal(np.sort(tl.randperm(n).numpy()), np.arange(n))


def test_dealing_to_piles_makes_every_order_equally_likely(monkeypatch):
    monkeypatch.setattr(_random, "_BLOCK", 2)
    monkeypatch.setattr(_random, "_PILES", 2)
    monkeypatch.setattr(_random, "ordered_map", map)
    tl.manual_seed(0)
    counts = Counter(tuple(tl.randperm(3).tolist()) for _ in range(1200))
    assert len(counts) == 6
    assert 150 < min(counts.values()) <= max(counts.values()) < 250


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
@pytest.mark.parametrize("size", [50, LARGE])
def test_a_failure_while_drawing_leaves_out_as_it_was(name, size):
    out = MAKERS[name](3)
    before = state_of(out)
    with pytest.raises(MemoryError):
        MAKERS[name](size, out=out, generator=Exhausted(np.random.PCG64()))
    assert state_of(out) == before
    assert MAKERS[name](size, out=out, generator=np.random.default_rng(0)) is out
    assert_same(out, MAKERS[name](size, generator=np.random.default_rng(0)))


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
    seeding = {"at_top": "", "in_main": "", place: "tl.manual_seed(3)"}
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
