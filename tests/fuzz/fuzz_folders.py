"""Fuzzes distributed checkpoints: ``fuzz_folders.py CORPUS [libFuzzer's options]``.

An input's first byte picks what the rest replaces: PyTorch's index, one of its shards, or the
tree of our index as JSON, which gets past the checksums. It must load or raise FormatError.
"""

import contextlib
import json
import os
import sys
import warnings
from pathlib import Path

import atheris
from fuzz_formats import A, check, files, objects, tl

with atheris.instrument_imports(include=["tensorlib"], enable_loader_override=False):
    from tensorlib.io.dcp import reading  # noqa: F401

from dcp_folders import Sharded, by_rows, write_as_documented, write_as_pytorch

QUARTERS = [(row // 2, (row, column), (2, 3)) for row in (0, 2) for column in (0, 3)]
STATE = {
    "m.w": Sharded(A.reshape(4, 6), QUARTERS),
    "l.1": (1, files.tensor(A)),
    "e": by_rows(A[:0]),
}
PATHS = {"m.w": ("m", "w"), "l.1": ("l", 1)}
TARGETS = ["theirs/.metadata", "theirs/__1_0.distcp", "ours/.metadata"]


def run(data):
    if not data:
        return
    name, content = TARGETS[data[0] % len(TARGETS)], data[1:]
    if name.startswith("ours"):
        try:
            content = tl.dumps(json.loads(content), metadata={"tensorlib.dcp": "1"})
        except (ValueError, RecursionError):
            return
    path = FOLDERS / name
    original = path.read_bytes()
    replace(path, content)
    try:
        with contextlib.suppress(tl.FormatError):
            objects.apply(check, path.parent, "load")
    finally:
        replace(path, original)


def replace(path, content):
    path.unlink()  # some file systems flush a file that is truncated and written again
    path.write_bytes(content)


if __name__ == "__main__":
    warnings.simplefilter("error")
    program, corpus, *options = sys.argv
    FOLDERS, trees = Path(f"{corpus}-files"), []
    os.makedirs(corpus, exist_ok=True)
    os.makedirs(FOLDERS, exist_ok=True)
    write_as_pytorch(FOLDERS / "theirs", STATE, PATHS)
    write_as_documented(FOLDERS / "ours", STATE, PATHS, trees.append)
    seeds = [*((FOLDERS / name).read_bytes() for name in TARGETS[:2]), json.dumps(*trees).encode()]
    for number, seed in enumerate(seeds):
        Path(corpus, f"seed-{number}").write_bytes(bytes([number]) + seed)
    atheris.Setup([program, corpus, *options], run)
    atheris.Fuzz()
