"""Checks that hold for a file of any format, through each way of reading it."""

import io
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_tree

import tensorlib as tl


class Pipe:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def read_all(node):
    """What open() shows, read in full."""
    if isinstance(node, tl.LazyTensor):
        return node.read()
    if hasattr(node, "items"):
        return {key: read_all(member) for key, member in node.items()}
    is_lazy_list = type(node).__name__ == "_LazyList"
    return [read_all(member) for member in node] if is_lazy_list else node


def native(tree):
    if isinstance(tree, dict):
        return {key: native(member) for key, member in tree.items()}
    return tree.astype(tree.dtype.newbyteorder("=")) if isinstance(tree, np.ndarray) else tree


def assert_reads_as(data, expected, *, can_map=True):
    """``expected`` is an array, or a tree of dicts and lists."""
    expected = native(expected)
    Path("file").write_bytes(data)
    for loaded in (tl.load("file"), tl.loads(data), tl.load(io.BytesIO(data)), tl.load(Pipe(data))):
        assert_same_tree(loaded, expected)
    tl.verify("file")
    with tl.open("file") as f:
        assert_same_tree(read_all(f.root), expected)
    if can_map:
        assert_same_tree(tl.load("file", mmap=True), expected)
    else:
        with pytest.raises(ValueError, match="cannot map a compressed member"):
            tl.load("file", mmap=True)
    if isinstance(expected, dict):
        last = dict(list(expected.items())[-1:])
        assert_same_tree(tl.load("file", keys=last), last)
    Path("file").unlink()


def assert_refused(data, words):
    Path("file").write_bytes(data)
    for read, source in [(tl.loads, data), (tl.verify, "file"), (tl.load, "file")]:
        with pytest.raises(tl.FormatError, match=words) as refusal:
            read(source)
    assert str(refusal.value).startswith("file: ")
    assert len(str(refusal.value)) < 1000


def assert_not_held(data, words):
    """The file is sound, but has a tensor that cannot be loaded."""
    Path("file").write_bytes(data)
    tl.verify("file")
    with pytest.raises(tl.FormatError, match=f"^file: .*{words}.*tensorlib does not hold"):
        tl.load("file")


def assert_every_cut_is_refused(data):
    for size in range(len(data)):
        with pytest.raises(tl.FormatError):
            tl.loads(data[:size])
    assert_refused(data[: len(data) * 9 // 10], "cut short")
