"""Long loops of calls, failing ones too, leak neither memory nor references."""

import copy
import gc
import io
import os
import pickle
import sys

import numpy as np
import pytest
from support import MIB, resident_bytes

import tensorlib as tl

CALLS = 50_000
clear_type_cache = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache

SUCCEEDING = [
    "t[1:, ::2, None].T.reshape(-1).unsqueeze(0).expand(2, -1).diagonal()",
    "t.reshape(1, 1, 2, 1, 1, 3, 4, order='F').squeeze().flip(0).flatten(1).ravel().imag",
    "t[1, 2].item(), t.shape, t.stride(), t.dtype, t[0, 0] + 1, t == a",
    "t[0] = values; t[1] = a[0]; t[2, 2] = 1.5; t.fill_(t[0, 0])",
    "t[values, values], t[a > 0], t[np.array(1)], t.take(values, 1, out=a); t[values] = t[0]",
    "tl.concat([t, a], dtype='f4'), tl.stack([values], out=t[:1]), tl.concat([t.T], None)",
    "t + a, 2 ** t, t[0] < values, divmod(t, 3), tl.where(t, a, 1), t.long() ** values, 1 in t",
    "t *= 1; tl.sqrt(t, out=a); tl.add(t, 0, where=True), t.long() < 2**70, t == data",
    "t.sum(), t.std(0, out=a[0] * 1), tl.argmax(a, 1), t.sum(0, 'i1'), t.max(initial=0), t @ t.T",
    "tl.full((2, 6), values, 'f4').resize_([1] * 6 + [50]).resize_(9).shrink_to_fit().half()",
    "tl.from_numpy(a).numpy(), tl.asarray(swapped), tl.asarray(data), tl.frombuffer(data)",
    "tl.arange(4), tl.arange(2, dtype='f2', out=t[0, :2].half()), tl.eye(2), tl.ones_like(a)",
    "tl.split(a, values), t.chunk(2), tl.moveaxis(t, 0, 1), tl.tensor([[1], [0.5]]), t.dot(a.T)",
    "np.fmin(t, t, out=t), np.modf(t), a + t, np.concatenate([t, t]), tl.diff(t.bfloat16())",
    "memoryview(t.clone()), np.asarray(t), t.__array__('f4'), t.tobytes(), t.tolist()",
    "tl.from_dlpack(a.__dlpack__()), np.from_dlpack(t), t.__dlpack__(copy=True)",
    "pickle.loads(pickle.dumps(t, 5)).resize_(99), pickle.dumps(t.T, 4), copy.copy(t)",
    "tl.loads(tl.dumps(tree, metadata=metadata))",
    "tl.loads(tl.dumps({(1.5, None): t}))",
    "reader['t'][1:, ::2], reader[2**70][0].shape",
]

FAILING = [
    "t.T.view(24)",
    "t.swapaxes(0, 5)",
    "t[values, [9]]",
    "t[t > 0, values] = a",
    "t.take(values, 0, out=a)",
    "tl.concat([t, a, values], out=t)",
    "t + t.T",
    "t @ a",
    "np.stack([t, t.T], out=t)",
    "tl.split(t, [1, data])",
    "t.long() ** -1",
    "tl.add(t, a, out=t[0])",
    "t.sum(values)",
    "t[0] = a",
    "t[0].resize_(100)",
    "tl.full(3, values, out=t)",
    "tl.empty(2, dtype=object)",
    "tl.from_numpy(swapped)",
    "tl.frombuffer(data, offset=1)",
    "t.flip().__dlpack__()",
    "tl._from_pickle(11, values, data)",
    "tl.dumps([t, a, {'key': [data, len]}])",
    "tl.dumps({(1, data[0], len): t})",
    "tl.loads(damaged)",
    "tl.load(io.BytesIO(damaged[:-1]))",
]


@pytest.mark.unsanitized
@pytest.mark.parametrize("statement", SUCCEEDING + FAILING)
def test_nothing_leaks(statement):
    t, a = tl.ones(4, 6), np.ones((4, 6))
    names = {"t": t, "a": a, "swapped": a.astype(">f8"), "data": bytearray(16), "values": [1] * 6}
    names["tree"] = {"t": t, 2**70: (a, names["swapped"], 1.5, "é", b"x")}
    names["metadata"] = {"key": "value"}
    names["damaged"] = tl.dumps({"t": t}).replace(t.tobytes(), bytes(t.nbytes))
    names["reader"] = tl.open(io.BytesIO(tl.dumps(names["tree"])))
    watched = [*names.values(), t.dtype, tl.float32, tl.Tensor, tl.FormatError, NotImplemented]
    names |= {"tl": tl, "np": np, "pickle": pickle, "copy": copy, "io": io}
    code = compile(statement, "<statement>", "exec")

    def measure_after(calls):
        failures = 0
        for _ in range(calls):
            try:
                exec(code, names)
            except (ValueError, TypeError, IndexError, BufferError):
                failures += 1
        assert failures == (calls if statement in FAILING else 0)
        gc.collect()
        clear_type_cache()  # which keeps up to 4,096 names that were looked up
        exact = [sys.getrefcount(x) for x in watched], tl.memory_stats()["allocated"]
        return exact, sys.getallocatedblocks(), resident_bytes()

    exact, blocks, resident = measure_after(1000)
    exact_after, blocks_after, resident_after = measure_after(CALLS)
    assert exact_after == exact
    assert blocks_after - blocks < 100
    for _ in range(4):  # a leak grows in every round, and the interpreter's heap only in some
        if resident_after - resident >= MIB:
            resident, resident_after = resident_after, measure_after(CALLS)[2]
    assert resident_after - resident < MIB


def test_no_descriptor_leaks():
    before = os.listdir("/proc/self/fd")
    for _ in range(20):
        tl.save(tl.ones(3), "good.tl")
        tl.load("good.tl")
        tl.open("good.tl").root.read()
        tl.Writer("dropped.tl").append("x", [1])
        with pytest.raises(tl.FormatError):
            tl.load(__file__)
        with pytest.raises(OSError, match="No space"):
            tl.save(tl.ones(3), "/dev/full")
    assert os.listdir("/proc/self/fd") == before
