"""Tokenises text into several files, trains on packed batches, is killed, and resumes.

``python examples/train_on_text.py`` needs PyTorch and transformers, and downloads GPT-2's
tokenizer. The text is the language reference that comes with Python.
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import tensorlib as tl

FILES, CONTEXT, BATCH_SIZE = 4, 64, 4
STEPS, SAVE_EVERY, KILLED_AFTER = 20, 4, 11


def tokenise(folder: Path) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
    paragraphs = [part for text in topics.values() for part in text.split("\n\n") if part.strip()]
    for number in range(FILES):
        texts = [paragraph + "<|endoftext|>" for paragraph in paragraphs[number::FILES]]
        tokens = tl.ragged([encoding.ids for encoding in tokenizer.encode_batch(texts)], tl.uint16)
        packed = tl.pack(tokens, CONTEXT, overflow="split")
        tl.save(packed._asdict(), folder / f"part-{number}.tl")
        print(f"  {len(tokens)} paragraphs fill {(packed.rows >= 0).mean():.1%} of file {number}")


def train(folder: Path, run: str) -> None:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_positions=CONTEXT, n_embd=32, n_layer=1, n_head=2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    data = tl.open(sorted(folder.glob("part-*.tl")))
    loader = tl.batches(
        data, BATCH_SIZE, shuffle="blocks", seed=0, dtype=tl.int64, framework="torch"
    )
    state = {"model": model, "optimizer": optimizer, "loader": loader, "rng": None}

    with tl.Checkpoints(folder / run, keep=2) as checkpoints:
        step = checkpoints.latest or 0
        if step:
            torch.set_rng_state(checkpoints.restore(into=state)["rng"])
            print(f"resumed from step {step}")
        while step < STEPS:
            for batch in loader:
                tokens, positions, rows = batch["values"], batch["positions"], batch["rows"]
                # A token sees only its own paragraph, and the first of each is not predicted.
                visible = (rows[:, :, None] == rows[:, None, :]).tril()[:, None]
                labels = tokens.masked_fill((rows < 0) | (positions == 0), -100)
                output = model(
                    tokens, position_ids=positions, attention_mask=visible, labels=labels
                )
                output.loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                step += 1
                if step % SAVE_EVERY == 0:
                    checkpoints.save(step, state | {"rng": torch.get_rng_state()})
                print(f"step {step}: loss {output.loss.item():.2f}", flush=True)
                if step == STEPS:
                    break
    print(f"weights {hashlib.sha256(tl.dumps(model)).hexdigest()[:16]}")


def start(folder: str, run: str, killed_after: int | None = None) -> str:
    """Returns the last line that the run prints."""
    command = [sys.executable, __file__, folder, run]
    line = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            if line.startswith(f"step {killed_after}:"):
                process.kill()
                print(f"  killed after step {killed_after}")
                break
            if not line.startswith("step") or line.startswith(("step 1:", f"step {STEPS}:")):
                print(f"  {line}", end="")
    return line


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("Tokenising:")
        tokenise(Path(folder))
        print("A run that is never stopped:")
        expected = start(folder, "whole")
        print("A run that is killed in the middle of an epoch:")
        start(folder, "killed", KILLED_AFTER)
        found = start(folder, "killed")
    if found != expected or not found.startswith("weights"):
        sys.exit("The runs differ.")
    print("Both end with the same weights, bit for bit.")


if __name__ == "__main__":
    train(Path(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else main()
