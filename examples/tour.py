"""A walk through tensorlib. It downloads nothing and leaves no file behind."""

import pickle
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorlib as tl


def views_and_reshapes() -> None:
    """view never copies; reshape does if it must"""
    t = tl.arange(6).reshape(2, 3)
    print(repr(t))
    print("t.view(6) shares memory:", tl.shares_memory(t.view(6), t))
    try:
        t.T.view(6)
    except ValueError as error:
        print("t.T.view(6):", error)
    print("t.T.reshape(6) shares memory:", tl.shares_memory(t.T.reshape(6), t))
    try:
        with tl.copy_guard():
            t.T.reshape(6)
    except tl.CopyError as error:
        print("CopyError:", error)


def reusing_a_buffer() -> None:
    """empty(out=) reuses storage"""
    buffer = tl.empty(1000, 1000, tl.float32)
    address = buffer.data_ptr()
    tl.empty(10, 10, out=buffer)
    print(f"shape {buffer.shape}, same address: {buffer.data_ptr() == address}")
    print(f"it still holds {buffer.storage_nbytes:,} bytes")
    print(f"after shrink_to_fit(): {buffer.shrink_to_fit().storage_nbytes:,} bytes")
    try:
        tl.ones(20, out=buffer[0])
    except ValueError as error:
        print("ones(20, out=buffer[0]):", error)


def numpy_round_trip() -> None:
    """To NumPy and back, with no copy"""
    array = np.zeros(4)
    tl.from_numpy(array)[::-2] = [1, 2]
    print("written through a tensor:", array)
    print("same memory on return:", np.shares_memory(np.asarray(tl.asarray(array)), array))


def pickling() -> None:
    """A pickle holds only what is visible"""
    matrix = tl.ones(1000, 1000)
    data = pickle.dumps(matrix[0, :3])
    print(f"3 of {matrix.size:,} elements: {len(data)} bytes -> {pickle.loads(data)!r}")


def saving_a_slice() -> None:
    """So does a file, and damage is noticed"""
    data = bytearray(tl.dumps({"x": tl.arange(100_000.0)[5:6]}))
    print(f"1 of 100,000 elements: {len(data)} bytes -> {tl.loads(data)}")
    data[35] ^= 1
    try:
        tl.loads(data)
    except tl.FormatError as error:
        print("with one bit flipped:", error)


def many_small_tensors() -> None:
    """15,000 small tensors"""
    tensors = {f"t{i}": tl.full((2, 30, 20), i, tl.float32) for i in range(15_000)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "many.tl")
        start = time.perf_counter()
        tl.save(tensors, path)
        saved = time.perf_counter()
        loaded = tl.load(path)
        done = time.perf_counter()
        size = path.stat().st_size
    overhead = size - sum(t.nbytes for t in tensors.values())
    print(
        f"{size / 1e6:.0f} MB, of which {overhead / len(tensors):.0f} bytes a tensor are overhead"
    )
    print(f"saved in {1000 * (saved - start):.0f} ms, loaded in {1000 * (done - saved):.0f} ms")
    if any(loaded[name].tobytes() != t.tobytes() for name, t in tensors.items()):
        raise SystemExit("the tensors differ")
    print(f"{len(loaded):,} tensors came back identical")


if __name__ == "__main__":
    tl.show_config()
    for step in (
        views_and_reshapes,
        reusing_a_buffer,
        numpy_round_trip,
        pickling,
        saving_a_slice,
        many_small_tensors,
    ):
        print(f"\n== {step.__doc__}")
        step()
