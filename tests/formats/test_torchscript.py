"""TorchScript archives, made without PyTorch. tests/peers checks them against PyTorch itself."""

import sys

import numpy as np
from every_way import assert_reads_as, assert_refused
from foreign_files import Call, script_module, tensor, torchscript

A = np.arange(6, dtype="f4")
CODE = b"""class M(Module):
  __parameters__ = ["w", "bias", ]
  __buffers__ = ["mean", ]
  def forward(self): import this
class Old(Module):
  __parameters__ = ["w", ]
"""


def test_parameters_come_before_buffers_and_submodules():
    old = script_module("Old", mean=tensor(A), w=tensor(A + 1))
    root = script_module("M", old=old, mean=tensor(A + 2), loose=tensor(A), w=tensor(A), bias=None)
    expected = {"w": A, "mean": A + 2, "old.w": A + 1, "old.mean": A}
    assert_reads_as(torchscript(root, CODE), expected)


def test_neither_its_code_nor_its_pickle_is_run():
    root = script_module("M", w=tensor(A), evil=Call("this.s"))
    assert_reads_as(torchscript(root, CODE), {"w": A})
    assert "this" not in sys.modules


def test_a_module_that_holds_itself_is_refused():
    root = script_module("M", w=tensor(A))
    root.state["again"] = root
    assert_refused(torchscript(root, CODE), "expands too much")
