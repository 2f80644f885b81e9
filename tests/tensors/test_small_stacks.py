"""threading.stack_size() goes down to 32 KiB, far less than the buffers that tasks use."""

import io
import pickle
import signal
import threading

import numpy as np
import pytest
from foreign_files import npy
from support import assert_same, run_python

import tensorlib as tl

OPERATIONS = [
    lambda x: x.T.astype("f8") + x.T,
    lambda x: x + x.T.astype("i2"),
    lambda x: x.T.copy(),
    lambda x: x.sum(0),
    lambda x: x[::2, ::3].max(),
    lambda x: x.argmax(1),
    lambda x: x[x > 3],
    lambda x: x.T[np.arange(len(x))[::-2], ::2],
    lambda x: x[:, 0].reshape(-1, 1) * 2,
    lambda x: x.T[(x > 3).T],
    lambda x: x.T[x.astype("i2").T[::2, :5] % 6, 1],
    lambda x: x[::2, :3].astype("f2").T.astype("f8"),
    lambda x: x.reshape(-1, 2).sum(0),
    lambda x: x.reshape(-1, 2, 2)[:, ::-1].min(),
    lambda x: (tl if isinstance(x, tl.Tensor) else np).concat([x.T, x.astype("f8")], 1),
    lambda x: pickle.loads(pickle.dumps(x.T)),
]


def compute_and_store():
    for side in (6, 700):
        a = np.arange(side * side, dtype="f4").reshape(side, side) % 7
        t = tl.tensor(a)
        for operation in OPERATIONS:
            assert_same(operation(t), operation(a))
        t[[1, 3]] = a[[1, 3]] = np.float64(2)
        t[t > 3], a[a > 3] = t.T[t > 3], a.T[a > 3]
        t[[1, 3]], a[[1, 3]] = t.T[:2], a.T[:2].copy()
        tl.save(t.T, "a.tl")
        assert_same(tl.load("a.tl"), a.T)
        swapped = np.asfortranarray(a, ">f4")
        for data in (npy(swapped), tl.dumps(a, compression="zstd")):
            with tl.open(io.BytesIO(data)) as f:
                assert_same(f.root.read(out=tl.empty(side, side, "f4").T), a)
                assert_same(f[::-2, ::3], a[::-2, ::3])
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        t.T / 0


def run_on_stack(nbytes):
    compute_and_store()  # on a small stack, CPython itself cannot import
    tree, kept = None, []  # nor free a deep tree
    for _ in range(250):
        tree = {"x": tree}
    stored = tl.dumps(tree)

    def work():
        compute_and_store()
        for attempt in (lambda: tl.dumps(tree), lambda: tl.loads(stored)):
            try:
                kept.append(attempt())
            except RecursionError as error:
                kept.append(str(error))

    threading.stack_size(nbytes)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    for outcome, whole in zip(kept, [stored, tree], strict=True):
        assert outcome == whole or (nbytes < 100_000 and "this thread's stack" in outcome)


@pytest.mark.unsanitized
@pytest.mark.parametrize("kib", [32, 128, 260])
def test_work_on_a_small_stack_is_right(kib):
    try:
        threading.stack_size(threading.stack_size(kib << 10))
    except ValueError:
        pytest.skip("this interpreter refuses so small a stack")
    run_python(f"import test_small_stacks as t; t.run_on_stack({kib << 10})")


@pytest.mark.unsanitized
def test_a_thread_with_no_memory_for_its_buffers_is_refused_until_there_is_some():
    code = """
        import resource, threading
        from support import resident_bytes
        t, grown, outcomes = tl.ones(10), tl.arange(4), []
        def work():
            resource.setrlimit(resource.RLIMIT_AS, (resident_bytes("VmSize:") + (64 << 10), -1))
            grown.resize_(8)
            try:
                t.sum()
            except MemoryError as error:
                outcomes.append(str(error)[:15])
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            outcomes.append(t.sum())
        threading.stack_size(128 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        print(grown[:4].tolist(), *outcomes)
    """
    assert run_python(code) == "[0, 1, 2, 3] cannot allocate 10.0"


@pytest.mark.unsanitized
def test_a_threads_buffers_go_when_it_ends():
    code = """
        import threading
        from support import MIB, resident_bytes
        t = tl.ones(10)
        def size_after(count):
            for _ in range(count):
                thread = threading.Thread(target=t.sum)
                thread.start()
                thread.join()
            return resident_bytes("VmSize:")
        threading.stack_size(128 << 10)
        before = size_after(20)
        print(size_after(400) - before < 20 * MIB)
    """
    assert run_python(code, MALLOC_ARENA_MAX="1") == "True"


def sum_beside_a_signal_handler():
    small, inner = tl.ones(10), []

    def handler(*_):
        inner.append(small.sum().item())

    tl.set_num_threads(1)
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    # Each task is so long that it looks for Ctrl-C, and a cast gives it the chance.
    totals = tl.ones(512, "f2").expand(3 << 20, 512).sum(0, "f4")
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert totals.tolist() == [3 << 20] * 512
    assert set(inner) == {10}


@pytest.mark.unsanitized
def test_a_signal_handler_that_computes_does_not_spoil_the_sum_that_it_interrupts():
    run_python("import test_small_stacks as t; t.sum_beside_a_signal_handler()")
