"""Draws the README's chart: whole jobs and kernels, each as a ratio to its fastest peer."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Point

# A bar's label, its row, and which of the row's points it shows. None stands for the lowest.
PANELS = {
    "Whole jobs": [
        ("Restore GPT-2 into a model", "restore", 0),
        ("Stall of a background save", "stall", 0),
        ("Draw a padded batch", "pad", 0),
        ("Hand 256 MB over to a worker", "hand-over", 0),
        ("Save 15,000 tensors", "save-many", 0),
        ("Load 15,000 tensors", "load-many", 0),
        ("Load GPT-2 from the disk", "load-cold", 1),
        ("Read 1,000 random rows", "random-rows", 1),
        ("Read a 29 MB CSV file", "csv-tall", 0),
    ],
    "Kernels": [
        ("Everyday operations, mean", "everyday", -2),
        ("Everyday operations, lowest", "everyday", None),
        ("Known losses, lowest", "losses", None),
        ("Views of a tiny tensor", "calls", -1),
        ("Transpose 64 MB", "transpose", 0),
        ("Images from NHWC to NCHW", "channels", 0),
        ("float32 to float16", "cast", 0),
        ("Gather 400 MB into a buffer", "gather", 1),
        ("Normal random numbers", "randn", 0),
        ("Math and reductions, 64 MB", "math-large", -1),
    ],
}
ROWS = {row for bars in PANELS.values() for _, row, _ in bars}
WINS, LOSES = "#2a7ab0", "#c8553d"


def _bar(axes: Axes, label: str, points: list[Point], index: int | None) -> None:
    if any(point.error for point in points):
        axes.barh(label, 0, left=1)
        axes.text(1.05, label, "failed", va="center", fontsize=9)
        return
    point = min(points, key=lambda p: p.ratio or 1e9) if index is None else points[index]
    ratio, peer = point.ratio, point.peers[0].replace("`", "")
    axes.barh(label, ratio - 1, left=1, height=0.7, color=WINS if ratio >= 1 else LOSES)
    text = f"{ratio:.{2 if ratio < 2 else 1}f}x {peer}"
    axes.text(max(ratio, 1) * 1.05, label, text, va="center", fontsize=9)


def draw(rows: Mapping[str, list[Point]], path: Path) -> None:
    figure = Figure(figsize=(8, 6), layout="constrained")
    panels = figure.subplots(len(PANELS), sharex=True)
    for axes, (title, bars) in zip(panels, PANELS.items(), strict=True):
        for label, row, index in bars:
            _bar(axes, label, rows[row], index)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set_xscale("log")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.margins(y=0.02)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    axes.set_xticks(ticks := [0.03, 0.1, 0.3, 1, 3, 10, 30], [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("The fastest peer's time divided by tensorlib's")
    # Text stays text, and equal figures give equal bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorlib"}):
        figure.savefig(path, metadata={"Date": None})
