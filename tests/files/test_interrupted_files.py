"""Ctrl-C at any point of a call on a small file leaks nothing, and is never swallowed."""

import os

import pytest
from support import run_python

CALLS = {
    "load": "tl.load('a.tl')",
    "load-pt": "tl.load('a.pt')",
    "map": "tl.load('a.tl', mmap=True)",
    "open": "tl.open('a.tl')['x'].read()",
    "shards": "tl.open('index.json')['x'].read()",
    "verify": "tl.verify('a.npz')",
    "save": "tl.save(tree, 'a.tl', durable=False)",
    "save-pt": "tl.save(tree, 'a.pt', durable=False)",
    "save-to-a-stream": "tl.save(tree, io.BytesIO(), format='pt')",
    "writer": "tl.Writer('a.tl', durable=False).close()",
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_real_signals(call):
    code = f"""
        import gc, io, json, random, signal, time
        tree = {{"x": tl.ones(3)}}
        for name in ("a.tl", "a.pt", "a.npz"):
            tl.save(tree, name)
        with open("index.json", "w") as index:
            json.dump({{"weight_map": {{"x": "a.pt"}}}}, index)

        def interrupt(*unused):
            global raised
            raised = True
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        {call}
        gc.disable()
        descriptors, rng = os.listdir("/proc/self/fd"), random.Random(0)
        for _ in range(400):
            raised = False
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                while not raised:
                    {call}
                sys.exit("swallowed")
            except KeyboardInterrupt:
                pass
            assert os.listdir("/proc/self/fd") == descriptors
        tl.verify("a.tl"), tl.verify("a.pt")
    """
    run_python(code)
    assert sorted(os.listdir()) == ["a.npz", "a.pt", "a.tl", "index.json"]
