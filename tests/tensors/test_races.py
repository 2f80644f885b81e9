"""Threads that use the same objects at once. They meet far more often where there is no GIL."""

import os
import random
import sys
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from stress import small_calls
from stress.small_calls import MARK, REFUSALS
from support import FREE_THREADED, assert_same, run_python

import tensorlib as tl

ROUNDS = 3000 if FREE_THREADED else 200
SHORT = 16_000  # elements: nearly the most that arithmetic works on without a pin


@pytest.fixture(autouse=True)
def switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def at_once(*functions):
    """What each returns, on a thread of its own."""
    barrier = threading.Barrier(len(functions))

    def run(function):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions))


def meanwhile(disturb, *functions):
    """The same, while one more thread calls `disturb` again and again."""
    running = list(functions)

    def run(function):
        try:
            return function()
        finally:
            running.pop()

    def keep_disturbing():
        while running:
            disturb()

    return at_once(keep_disturbing, *(partial(run, function) for function in functions))[1:]


@pytest.mark.parametrize("kind", small_calls.USES)
def test_a_tensor_is_used_while_it_is_resized(kind):
    t, uses, changed = small_calls.new_tensor(), small_calls.USES[kind], Counter()

    def keep_using(rng):
        done = 0
        while done < ROUNDS or changed[True] < ROUNDS // 10:
            done += small_calls.use(t, rng.choice(uses))
            if rng.random() < 0.02:
                small_calls.change(t, rng)

    rng = random.Random(kind)
    meanwhile(
        lambda: changed.update([small_calls.change(t, rng)]),
        *(partial(keep_using, random.Random(seed)) for seed in range(2)),
    )
    assert t.resize_(10**6).view(-1)[0] == MARK  # so no pin was left behind


def test_every_member_is_called_while_its_tensor_is_resized():
    t, rng = small_calls.new_tensor(), random.Random(0)
    left_out = {"zero_", "__arrow_array__"}
    names = [name for name in dir(t) if name not in left_out]

    def call_each():
        done = set()
        with np.errstate(all="ignore"):
            for name in names * (ROUNDS // 100):
                with suppress(TypeError, *REFUSALS):
                    member = getattr(t, name)
                    if callable(member):
                        member()
                    done.add(name)
        return done

    def change():
        with suppress(BufferError):
            rng.choice(small_calls.changes(rng.choice(small_calls.SHAPES[:5])))(t)

    [done] = meanwhile(change, call_each)
    assert {"shape", "flip", "sum", "tolist", "__len__", "__array_interface__"} <= done
    assert t.view(-1)[0] == MARK


def test_a_short_read_neither_stops_a_storage_that_grows_nor_sees_freed_memory():
    t, others = tl.full(SHORT, MARK, "f2"), deque(maxlen=500)

    def move():
        t.resize_(SHORT + 1)
        others.append(tl.full(SHORT, -1, "f2"))  # in the old memory, if that was freed too soon
        t.resize_(SHORT).shrink_to_fit()

    def keep_reading():
        with np.errstate(all="ignore"):
            return all((tl.maximum(t, 0)[:SHORT] == MARK).all() for _ in range(ROUNDS // 5))

    assert meanwhile(move, keep_reading) == [True]


@pytest.mark.parametrize("statement", ["v += 1", "v[:] = v + 1", "tl.add(v, 1, out=v)"])
def test_no_write_is_lost_while_a_storage_grows(statement):
    code = compile(f"for _ in range(10): {statement}", statement, "exec")
    tensors = [tl.zeros(SHORT, dtype="f2") for _ in range(ROUNDS // 10)]
    views, current = [t[:] for t in tensors], tensors[:1]

    def write():
        for current[0], v in zip(tensors, views, strict=True):
            exec(code, {"tl": tl, "v": v})

    def grow():
        t = current[0]
        with suppress(BufferError):
            t.resize_(min(t.storage_nbytes // 2 + 1, 5 * SHORT))

    meanwhile(grow, write)
    assert all((v == 10).all() for v in views)


def test_a_tensor_serves_as_out_while_it_is_resized():
    out, source, rng = tl.empty(0, "i4"), tl.full((50, 3), MARK, "i4"), random.Random(0)
    calls = [
        lambda: tl.add(source, 0, out=out),
        lambda: tl.concat([source, source], out=out),
        lambda: source.take([1, 2], 0, out=out),
        lambda: source.max(0, out=out),
        lambda: tl.full((9, 9), MARK, out=out),
    ]

    def fill():
        done = 0
        while done < ROUNDS // 3:
            with suppress(*REFUSALS):
                assert rng.choice(calls)() is out
                done += 1
            with suppress(BufferError):
                out.resize_(0)

    def disturb():
        with suppress(BufferError):
            out.resize_(0).shrink_to_fit()

    meanwhile(disturb, fill)
    assert_same(tl.add(source, 0, out=out.resize_(0)), np.full((50, 3), MARK, "i4"))


def test_shared_objects_are_dropped_on_any_thread():
    before = tl.memory_stats()["allocated"]
    places = [tl.ones(3)] * 4
    steps = [lambda x: tl.ones(3), lambda x: x[...], np.from_dlpack, np.asarray, tl.asarray]

    def replace(rng):
        for _ in range(3 * ROUNDS):
            places[rng.randrange(4)] = made = rng.choice(steps)(rng.choice(places))
            assert made[2] == 1

    at_once(*(partial(replace, random.Random(seed)) for seed in range(3)))
    places.clear()
    assert tl.memory_stats()["allocated"] <= before


def test_shared_capsules_are_each_used_once():
    capsules = [tl.ones(1).__dlpack__(max_version=(1, 0)) for _ in range(ROUNDS)]

    def consume():
        tensors = []
        for capsule in capsules:
            with suppress(ValueError):
                tensors.append(tl.from_dlpack(capsule))
        return len(tensors)

    assert sum(at_once(consume, consume)) == ROUNDS


def test_shared_descriptors_are_each_closed_once():
    files = [tl._core.Descriptor(f"{n}", os.O_CREAT | os.O_EXCL) for n in range(ROUNDS // 10)]
    at_once(*2 * [lambda: [file.close() for file in files]])
    assert os.listdir() == []


@pytest.mark.parametrize(
    "read",
    [
        lambda numbers, tree: tl.tensor(numbers),
        lambda numbers, tree: tl.tensor([[numbers]]),
        lambda numbers, tree: tl.full(1001, 1000)[numbers],
        lambda numbers, tree: tl.stack(numbers),
        lambda numbers, tree: tl.loads(tl.dumps(numbers)),
        lambda numbers, tree: [*tl.loads(tl.dumps(tree)).values()],
    ],
    ids=["tensor", "nested", "index", "stack", "saved list", "saved dict"],
)
def test_shared_lists_and_dicts_are_read_while_they_change(read):
    numbers, tree = [1000], {"": 1000}

    def change():
        numbers.extend(int(text) for text in 40 * ["1000"])  # each is a new object
        tree.update((str(key), int("1000")) for key in range(40))
        del numbers[1:]
        for key in range(40):
            del tree[str(key)]

    def keep_reading():
        return {n for _ in range(ROUNDS // 10) for n in np.ravel(read(numbers, tree)).tolist()}

    assert meanwhile(change, keep_reading) == [{1000}]


def test_first_uses_may_come_at_once_and_leave_the_gil_as_it_was():
    code = """
        import threading, tensorlib.cli
        barrier, results = threading.Barrier(4), []

        def use_everything():
            barrier.wait()
            names = [getattr(tl, name) for name in tl.__all__]
            t = tl.ones(2, 2, dtype="bfloat16")
            data = tl.dumps(t @ t + tl.exp(t * 0), compression="zstd")
            results.append(repr(tl.loads(data).float().cumsum()))

        threads = [threading.Thread(target=use_everything) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        import tqdm.auto
        print(*set(results), len(results), getattr(sys, "_is_gil_enabled", lambda: True)())
    """
    expected = f"tensor([ 3.,  6.,  9., 12.], dtype=float32) 4 {not FREE_THREADED}"
    assert run_python(code) == expected
