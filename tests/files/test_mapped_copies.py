"""With mmap=True memory follows what is touched, even where a tensor cannot be used as it lies."""

import os
from pathlib import Path

import numpy as np
import pytest
from foreign_files import Storage, entry, legacy_pt, pt, safetensors, tensor, view
from support import MIB, run_python

import tensorlib as tl

COUNT = 16 * MIB


def odd_safetensors(a):
    header = f'{{"a": {entry("I32", [COUNT], 0, a.nbytes)}}}'.replace("'", '"').encode()
    return safetensors(header + b" " * (-len(header) % 8 + 1), a.tobytes())


def overlapping(a):
    storage = Storage(a)
    return pt(
        {"whole": view(storage, 0, (1, COUNT), (0, 1)), "a": view(storage, 0, (COUNT,), (1,))}
    )


WRITERS = {
    "savez": lambda file, a: np.savez(file, other=a[:9], a=a),
    "big-endian": lambda file, a: np.savez(file, a=a.astype(">i4")),
    "safetensors": lambda file, a: file.write(odd_safetensors(a)),
    "legacy": lambda file, a: file.write(legacy_pt({"a": tensor(a), "padding": "x"})),
    "overlapping": lambda file, a: file.write(overlapping(a)),
}


@pytest.fixture(params=WRITERS)
def large_file(request):
    with open("file", "wb") as file:
        WRITERS[request.param](file, np.arange(COUNT, dtype="i4"))
    yield
    os.remove("file")


@pytest.mark.unsanitized
def test_memory_follows_what_is_touched(large_file):
    code = """
        from support import MIB, resident_bytes
        before = resident_bytes()
        try:
            t = tl.load("file", mmap=True)["a"]
        except ValueError as error:
            print(error)
            sys.exit()
        t[7] = -1
        print(t[6:9].tolist(), t[-1], (resident_bytes("VmHWM:") - before) // MIB < 32)
    """
    output = run_python(code)
    if "is in memory" in output:
        pytest.skip("the temporary folder is in memory")
    assert output == f"[6, -1, 8] {COUNT - 1} True"
    assert tl.load("file", keys=["a"])["a"][7] == 7


@pytest.mark.parametrize("large_file", ["savez"], indirect=True)
@pytest.mark.parametrize(
    ("limit", "folder", "words"), [(MIB, ".", "File too large"), (-1, "/dev/shm", "is in memory")]
)
def test_a_copy_that_cannot_be_on_disk_is_refused_with_the_way_out(
    large_file, limit, folder, words
):
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, -1))
        try:
            tl.load("file", mmap=True, keys=["a"])
        except (OSError, ValueError) as error:
            print(error)
    """
    message = run_python(code, TMPDIR=str(Path(folder).absolute()))
    assert all(part in message for part in ("misaligned", "TMPDIR", "convert"))
    assert words in message or "is in memory" in message
