"""Draws the README's chart: the main rows' ratios to their fastest peers."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from harness import Size, Speed, Speeds
from matplotlib.figure import Figure

LABELS = {
    "calls": "Views of a tiny tensor",
    "transpose": "Transpose, 64 MB",
    "channels": "Images from NHWC to NCHW",
    "cast": "float32 to float16",
    "gather": "Gather a 400 MB batch",
    "math-large": "Math and reductions, 64 MB",
    "save": "Save 256 MB",
    "load": "Load 256 MB",
    "load-cold": "Load 256 MB from the disk",
    "save-many": "Save 15,000 tensors",
    "load-many": "Load 15,000 tensors",
    "open-one": "Read one of those",
    "random-rows": "Read 1,000 random rows",
    "foreign-load": "Load .pt and .safetensors",
    "restore": "Restore GPT-2 into a model",
    "stall": "Stall of a background save",
    "csv-tall": "Read a 29 MB CSV",
}
WINS, LOSES = "#2a7ab0", "#c8553d"


def draw(results: Mapping[str, Speed | Speeds | Size], path: Path) -> None:
    rows = {LABELS[name]: results[name] for name in LABELS if name in results}
    figure = Figure(figsize=(8, 0.9 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for label, row in rows.items():
        assert not isinstance(row, Size)
        ratio = row.best_ratio
        peer = row.best_peer if isinstance(row, Speed) else "the fastest on each"
        axes.barh(label, ratio - 1, left=1, height=0.7, color=WINS if ratio >= 1 else LOSES)
        axes.text(
            max(ratio, 1) * 1.05,
            label,
            f"{ratio:.{2 if ratio < 10 else 0}f}x {peer}",
            va="center",
            fontsize=9,
        )
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.1, 0.3, 1, 3, 10, 30, 100], [f"{tick}x" for tick in ticks])
    axes.set_xlabel("The fastest peer's time divided by tensorlib's")
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(y=0.02)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    # Text stays text, and equal figures give equal bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorlib"}):
        figure.savefig(path, metadata={"Date": None})
