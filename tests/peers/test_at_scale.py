import os
import subprocess
import sys

import numpy as np
from support import ROOT, run_python

import tensorlib as tl


def test_a_tensor_over_4_gib_makes_the_round_trip():
    rows = 2**16 + 3
    t = tl.empty(rows, 2**16 + 1, tl.uint8)
    t[...] = np.arange(rows)[:, None] % 251
    t[:, -1] = 255
    assert t.nbytes > 2**32
    try:
        tl.save(t, "a.tl")
        loaded = tl.load("a.tl")
    finally:
        os.remove("a.tl")
    assert loaded.shape == t.shape
    for start in range(0, rows, 4096):
        assert np.array_equal(loaded[start : start + 4096], t[start : start + 4096])
    assert loaded[-1, -2:].tolist() == [(rows - 1) % 251, 255]


def test_the_checkpoint_example_runs_on_the_real_model():
    output = subprocess.check_output([sys.executable, ROOT / "examples/checkpoint.py"], text=True)
    assert "104 tensors" in output
    assert "bit-identical" in output


def test_3_gb_are_appended_and_read_back_in_slices_in_little_memory():
    code = """
        from support import resident_bytes
        with tl.Writer("a.tl") as w:
            for n in range(750):
                w.append("x", tl.full((1000, 1000), n, "f4"))
                w.append("y", tl.full(1000, n))
        with tl.open("a.tl") as f:
            for n in range(750):
                rows = f["x"][1000 * n : 1000 * (n + 1)].numpy()
                assert rows.min() == rows.max() == n
            assert np.array_equal(f["x"][:, 999], f["y"].read())
        print(os.path.getsize("a.tl"), resident_bytes("VmHWM:"))
        os.remove("a.tl")
    """
    size, resident = map(int, run_python(code).split())
    assert size > 3e9
    assert resident < 200e6
