"""The tables in docs/math.md for people who come from NumPy or PyTorch, tried on all three."""

import re
import warnings

import numpy as np
import pytest
import torch
from support import ROOT

import tensorlib as tl

A = np.array([[3.0, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8], [9, 7, 0, 3]])
POSITIONS = np.array([[2, 0, 1, 3]])


def run(code, library):
    wrap = {np: np.array, torch: torch.tensor, tl: tl.tensor}[library]
    names = {"lib": library, "np": np, "torch": torch, "tl": tl, "nan": np.nan}
    return eval(code, names | {"x": wrap(A), "i": wrap(POSITIONS)})


def plain(result):
    if isinstance(result, tuple | list):
        return [plain(part) for part in result]
    if not hasattr(result, "tolist"):
        return result
    return np.round(np.asarray(result) + 0, 9).tolist()


def numpy_torch_ours(numpy, pytorch, *ours):
    return pytest.param(numpy, pytorch, ours or (numpy, pytorch), id=numpy)


@pytest.mark.parametrize(
    ("numpy", "pytorch", "ours"),
    [
        numpy_torch_ours("x.size", "x.numel()"),
        numpy_torch_ours("x.shape", "x.size()", "x.shape"),
        numpy_torch_ours("x.astype(np.int8)", "x.to(torch.int8)"),
        numpy_torch_ours("x.astype('f4').itemsize", "x.float().itemsize"),
        numpy_torch_ours("x.dtype == lib.float64", "x.dtype == lib.float64"),
        numpy_torch_ours("x.copy()", "x.clone()"),
        numpy_torch_ours("x.reshape(2, 8)", "x.view(2, 8)"),
        numpy_torch_ours("x.transpose(1, 0)", "x.permute(1, 0)"),
        numpy_torch_ours("x[1, 2]", "x[1, 2]"),
        numpy_torch_ours("x.take(i[0], 0)", "x.index_select(0, i[0])"),
        numpy_torch_ours(
            "lib.take_along_axis(x, i, 0)", "lib.gather(x, 0, i)", "lib.take_along_axis(x, i, 0)"
        ),
        numpy_torch_ours("lib.concatenate([x, x], axis=1)", "lib.cat([x, x], dim=1)"),
        numpy_torch_ours("lib.split(x, 4)", "x.chunk(4)"),
        numpy_torch_ours("lib.unstack(x)", "x.unbind()", "lib.unstack(x)"),
        numpy_torch_ours("lib.tile(x, (2, 1))", "x.repeat(2, 1)", "lib.tile(x, (2, 1))"),
        numpy_torch_ours("lib.repeat(x, 2)", "x.repeat_interleave(2)", "lib.repeat(x, 2)"),
        numpy_torch_ours("x.__iadd__(x.T)", "x.add_(x.T.clone())", "x.__iadd__(x.T)"),
        numpy_torch_ours(
            "x.sum(axis=0, keepdims=True)", "x.sum(dim=0, keepdim=True)", "x.sum(0, keepdims=True)"
        ),
        numpy_torch_ours("x.clip(2, 5)", "x.clamp(2, 5)", "x.clip(2, 5)"),
        numpy_torch_ours("lib.sort(x)", "x.sort().values", "lib.sort(x)"),
        numpy_torch_ours("lib.unique(x)", "x.unique()"),
        numpy_torch_ours(
            "lib.linalg.pinv(x, rtol=None)", "lib.linalg.pinv(x)", "lib.linalg.pinv(x)"
        ),
    ],
)
def test_the_spellings_in_a_row_agree(numpy, pytorch, ours):
    expected = plain(run(numpy, np))
    assert plain(run(pytorch, torch)) == expected
    assert [plain(run(code, tl)) for code in ours] == [expected] * len(ours)


SHARES = "np.shares_memory(np.asarray({}), np.asarray(x))"


@pytest.mark.parametrize(
    ("fact", "in_numpy", "in_pytorch", "in_ours"),
    [
        ("lib.asarray([1.0]).itemsize", 8, 4, 8),
        ("x.dtype == torch.float64", False, True, False),
        ("np.asarray(x.T + 1).flags.c_contiguous", False, False, True),
        (SHARES.format("x[1, 2]"), False, True, False),
        (SHARES.format("x[1, 2, ...]"), True, True, True),
        ("len(lib.unique(x * nan))", 1, 16, 1),
        ("len(tl.unique_values(x * nan))", 16, 16, 16),
        ("np.iscomplexobj(np.asarray(lib.linalg.eig(x + x.T)[0]))", False, True, True),
    ],
)
def test_the_notes_hold(fact, in_numpy, in_pytorch, in_ours):
    assert [run(fact, library) for library in (np, torch, tl)] == [in_numpy, in_pytorch, in_ours]


DIFFERENCES = {
    "x.flip(0)": (SHARES.format("lib.flip(x, (0,))"), SHARES.format("x.flip(0).clone()")),
    "x.flatten()": (SHARES.format("x.flatten()"), SHARES.format("x.reshape(-1)")),
    "x.transpose(0, 1)": ("x.transpose(0, 1)", "x.swapaxes(0, 1)"),
    "split(x, 2)": ("lib.split(x.ravel(), 2)", "lib.split(x.ravel(), range(2, 16, 2))"),
    "meshgrid(x, y)": ("lib.meshgrid(x[0], x[1])", "lib.meshgrid(x[0], x[1], indexing='ij')"),
    "equal(x, y)": ("lib.equal(x, x)", "lib.array_equal(x, x)"),
    "max(x, y)": ("lib.max(x, i[0, 2])", "lib.maximum(x, i[0, 2])"),
    "x.max(0)": ("x.max(0)", "x.max(0), x.argmax(0)"),
    "x.std()": ("x.std()", "x.std(correction=1)"),
    "x.median()": ("lib.median(x)", "lib.sort(x, None)[(x.size - 1) // 2]"),
    "nonzero(x)": ("lib.nonzero(x)", "lib.stack(lib.nonzero(x), 1)"),
    "x / y": ("(i / 2).itemsize, (i * 0.5).itemsize", "[(i.float() / 2).itemsize] * 2"),
}


@pytest.mark.parametrize(("call", "remedy"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_a_name_of_both_means_numpys_and_the_remedy_gives_pytorchs(call, remedy):
    with warnings.catch_warnings(action="ignore"):
        numpys, pytorchs, ours = (plain(run(call, library)) for library in (np, torch, tl))
    assert ours == numpys != pytorchs
    assert plain(run(remedy, tl)) == pytorchs


def test_every_difference_in_the_docs_is_tried():
    table = (ROOT / "docs/math.md").read_text().split("mean something else")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(.*?)`", table, re.M) == list(DIFFERENCES)
