import itertools
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from support import MIB, ROOT, run_python

import tensorlib as tl


def test_the_example_runs():
    example = ROOT / "examples/train_on_text.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    assert "resumed from step" in output
    assert "bit for bit" in output


def test_ragged_rows_come_to_pytorch_jagged_or_padded():
    rows = tl.ragged([[1, 2], [], [3]])
    ((jagged, padded),) = tl.batches((rows, rows), 3, pad=(None, -1), framework="torch")
    assert [row.tolist() for row in jagged.unbind()] == rows.tolist()
    assert torch.equal(padded, torch.tensor([[1, 2], [-1, -1], [3, -1]]))
    (again,) = tl.batches(jagged, 3)
    assert again.tolist() == rows.tolist()


class NotesItsBatches(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.tolist()))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_lightning_resumes_after_any_step(shuffle):
    def fit(checkpoint):
        model = NotesItsBatches()
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            "first", "{step}", save_top_k=0 if checkpoint else -1, every_n_train_steps=1
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=3, callbacks=saver, accelerator="cpu", **quiet)
        loader = tl.batches(tl.open("rows.tl"), 8, shuffle=shuffle, framework="torch")
        trainer.fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    tl.save(np.arange(20), "rows.tl")
    whole = fit(None)
    for epoch in range(3):
        rows = itertools.chain(*(batch for number, batch in whole if number == epoch))
        assert sorted(rows) == list(range(20))
    for step in range(1, 8):
        assert fit(f"first/step={step}.ckpt") == whole[step:]


def test_an_epoch_of_files_larger_than_the_memory_limit():
    """The limit is on all the address space that is added, so it counts mapped files too."""
    limit, rows = 400 * MIB, 100_000
    paths = [f"{number}.tl" for number in range(4)]
    try:
        for number, path in enumerate(paths):
            column = tl.arange(number * rows, (number + 1) * rows, dtype=tl.int32)[:, None]
            tl.save(tl.broadcast_to(column, (rows, 1024)).contiguous(), path)
        code = f"""
            import resource
            def status(field):
                return int(open("/proc/self/status").read().split(field)[1].split()[0]) << 10
            data = tl.open({paths})
            resource.setrlimit(resource.RLIMIT_AS, (status("VmSize:") + {limit}, -1))
            before = status("VmRSS:")
            for shuffle in (True, "blocks"):
                seen = np.zeros(len(data), int)
                for batch in tl.batches(data, 256, shuffle=shuffle, seed=0):
                    seen[batch[:, -1]] += 1
                assert (seen == 1).all()
            print(status("VmHWM:") - before)
        """
        assert int(run_python(code)) < 200 * MIB
    finally:
        for path in paths:
            Path(path).unlink(missing_ok=True)
