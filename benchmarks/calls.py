"""The cost of a call on a tiny tensor."""

import pickle
from pathlib import Path

import numpy as np
import torch
from harness import OURS, Speed, geometric_mean, race_statements

import tensorlib as tl

NAMES = {
    "tl": tl,
    "np": np,
    "torch": torch,
    "pickle": pickle,
    "t": tl.ones(4, 6),
    "a": np.ones((4, 6)),
    "p": torch.ones(4, 6, dtype=torch.float64),
}
SPELLINGS = {OURS: ("tl", "t"), "NumPy": ("np", "a"), "PyTorch": ("torch", "p")}


def each_library(template: str, libraries: list[str], number: int) -> dict[str, float]:
    statements = {
        name: template.format(lib=SPELLINGS[name][0], x=SPELLINGS[name][1]) for name in libraries
    }
    return race_statements(statements, NAMES, number)


def calls(folder: Path) -> Speed:
    templates = ["{x}.reshape(6, 4)", "{x}[1:3, ::2]", "{x}[1]", "{x}.T", "{lib}.empty((4, 6))"]
    seconds = geometric_mean(each_library(template, [*SPELLINGS], 30_000) for template in templates)
    return Speed("reshape, t[1:3, ::2], t[1], T, empty on 4 x 6", seconds, ["NumPy"], 1.3)


def exchange(folder: Path) -> Speed:
    templates = ["{lib}.from_numpy(a)", "{x}.numpy()"]
    results = [each_library(template, [OURS, "PyTorch"], 30_000) for template in templates]
    worse = min(results, key=lambda seconds: seconds["PyTorch"] / seconds[OURS])
    return Speed("from_numpy and numpy(), whichever wins by less", worse, ["PyTorch"], 3)


def pickling(folder: Path) -> Speed:
    seconds = each_library("pickle.loads(pickle.dumps({x}))", [*SPELLINGS], 2_000)
    return Speed("dumps + loads, 4 x 6", seconds, ["NumPy"], 1.5)


ROWS = {"calls": calls, "exchange": exchange, "pickle": pickling}
