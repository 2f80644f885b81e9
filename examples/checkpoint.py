"""Saves and loads a real model's weights, beside safetensors and torch.save.

Needs the packages in requirements/peers.txt, and downloads the model from Hugging Face.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

import tensorlib as tl

Weights = dict[str, torch.Tensor]


def load_safetensors(path: str | Path) -> Weights:
    """Its tensors are mapped. Cloning reads them into memory, as the other loaders do."""
    return {name: p.clone() for name, p in safetensors.torch.load_file(path).items()}


def download(model: str) -> Weights:
    try:
        return load_safetensors(hf_hub_download(model, "model.safetensors"))
    except EntryNotFoundError:
        index = json.loads(Path(hf_hub_download(model, "model.safetensors.index.json")).read_text())
    weights: Weights = {}
    for shard in sorted(set(index["weight_map"].values())):
        weights |= load_safetensors(hf_hub_download(model, shard))
    return weights


def best_ms(call: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(5):
        prepare()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def is_identical(t: tl.Tensor, p: torch.Tensor) -> bool:
    back = torch.from_dlpack(t)
    same_bits = torch.equal(back.flatten().view(torch.uint8), p.flatten().view(torch.uint8))
    return same_bits and (back.dtype, back.shape) == (p.dtype, p.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    model = parser.parse_args().model
    tl.show_config()

    weights = download(model)
    with tl.copy_guard():
        tensors = {name: tl.asarray(p) for name, p in weights.items()}
    megabytes = sum(t.nbytes for t in tensors.values()) / 1e6
    print(f"\n{model}: {len(tensors)} tensors, {megabytes:.1f} MB, wrapped without a copy\n")

    libraries = {
        "tensorlib": (partial(tl.save, tensors), tl.load),
        "safetensors": (partial(safetensors.torch.save_file, weights), load_safetensors),
        "torch.save": (partial(torch.save, weights), torch.load),
    }
    print(f"{'':<12}{'save':>10}{'load':>10}{'bytes':>14}")
    with tempfile.TemporaryDirectory() as folder:
        for name, (save, load) in libraries.items():
            path = Path(folder, name)
            save_ms = best_ms(partial(save, path), partial(path.unlink, missing_ok=True))
            load_ms = best_ms(partial(load, path))
            print(f"{name:<12}{save_ms:>7.1f} ms{load_ms:>7.1f} ms{path.stat().st_size:>14,}")
        loaded = tl.load(Path(folder, "tensorlib"))

    if list(loaded) != list(weights) or not all(
        is_identical(loaded[n], weights[n]) for n in loaded
    ):
        raise SystemExit("the loaded weights differ")
    print("\nwhat tensorlib loaded is bit-identical to the model's weights")


if __name__ == "__main__":
    main()
