"""threading.stack_size() goes down to 32 KiB, far less than the kernels stage on the stack."""

import pickle
import threading

import numpy as np
import pytest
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
    lambda x: pickle.loads(pickle.dumps(x.T)),
]


def compute_and_store():
    for side in (6, 700):
        a = np.arange(side * side, dtype="f4").reshape(side, side) % 7
        t = tl.tensor(a)
        for operation in OPERATIONS:
            assert_same(operation(t), operation(a))
        t[[1, 3]] = a[[1, 3]] = np.float64(2)
        tl.save(t.T, "a.tl")
        assert_same(tl.load("a.tl"), a.T)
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
def test_a_small_stack_with_no_thread_to_be_had_is_refused():
    code = """
        import resource, threading
        from support import resident_bytes
        t, grown, outcomes = tl.ones(10), tl.arange(4), []
        def work():
            resource.setrlimit(resource.RLIMIT_AS, (resident_bytes("VmSize:") + (512 << 10), -1))
            grown.resize_(8)
            try:
                t.sum()
            except MemoryError as error:
                outcomes.append(str(error))
        threading.stack_size(128 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        print(grown[:4].tolist(), *outcomes)
    """
    assert run_python(code).startswith("[0, 1, 2, 3] this thread's stack is too small")
