"""Trains a model, kills the run, and resumes it: ``python examples/resume.py``. Needs PyTorch."""

import hashlib
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from torch import nn

import tensorlib as tl

STEPS, KILLED_AFTER = 12, 6


def train(folder: str) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2048, 2048), nn.GELU(), nn.Dropout(), nn.Linear(2048, 2048))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "rng": None, "step": 0}
    stalls = []

    with tl.Checkpoints(folder, keep=2) as checkpoints:
        if checkpoints.latest is not None:
            state = checkpoints.restore(into=state)
            torch.set_rng_state(state["rng"])
            print(f"resumed from step {state['step']}")
        for step in range(state["step"], STEPS):
            x = torch.randn(64, 2048)
            nn.functional.mse_loss(model(x), x).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            checkpoints.wait()  # a real run trains for longer between saves than one takes
            start = time.perf_counter()
            checkpoints.save(step + 1, state | {"rng": torch.get_rng_state(), "step": step + 1})
            stalls.append(time.perf_counter() - start)
            print(f"step {step + 1}", flush=True)

    start = time.perf_counter()
    torch.save([model.state_dict(), optimizer.state_dict()], f"{folder}/compared.pt")
    theirs, ours = time.perf_counter() - start, statistics.median(stalls)
    print(f"a save stalls training for {ours * 1e3:.0f} ms; torch.save for {theirs * 1e3:.0f} ms")
    print(f"weights {hashlib.sha256(tl.dumps(model)).hexdigest()[:16]}")


def run(folder: str, killed_after: int | None = None) -> str:
    """Returns the last line that the run prints."""
    command = [sys.executable, __file__, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            if line == f"step {killed_after}\n":
                process.kill()
                print(f"  killed after step {killed_after}")
                break
            if not line.startswith("step"):
                print(f"  {line}", end="")
    return line


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("A run that is never stopped:")
        expected = run(f"{folder}/whole")
        print("A run that is killed while it saves:")
        run(f"{folder}/killed", KILLED_AFTER)
        found = run(f"{folder}/killed")
    if found != expected or not found.startswith("weights"):
        sys.exit("The runs differ.")
    print("Both end with the same weights, bit for bit.")


if __name__ == "__main__":
    train(sys.argv[1]) if sys.argv[1:] else main()
