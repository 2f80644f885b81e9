import lightning
import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from support import DTYPES

import tensorlib as tl


@pytest.mark.parametrize("source", ["memory", "file"])
def test_a_model_learns_the_digits_through_batches(source):
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = (images[order] / 16).astype(np.float32), labels[order]
    tl.save({"x": images[:1400], "y": labels[:1400]}, "digits.tl")

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with tl.open("digits.tl") as f:
        data = (f["x"], f["y"]) if source == "file" else (images[:1400], labels[:1400])
        batches = tl.batches(data, 64, shuffle=True, seed=0, framework="torch")
        for _ in range(8):
            for x, y in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
    guesses = model(torch.from_numpy(images[1400:])).argmax(1).numpy()
    assert (guesses == labels[1400:]).mean() > 0.9


def test_torch_batches_use_tensorlibs_memory():
    data = tl.zeros(4, 1000, tl.uint8)
    before = tl.memory_stats()["allocated"]
    (batch,) = tl.batches(data, 4, framework="torch")
    assert tl.memory_stats()["allocated"] - before == batch.nbytes


class NotesItsRows(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = {}

    def training_step(self, batch):
        self.seen.setdefault(("training", self.current_epoch), []).extend(batch.tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.seen.setdefault(("validation", self.current_epoch), []).extend(batch.tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")
@pytest.mark.parametrize("source", ["memory", "file"])
@pytest.mark.parametrize("saved_after_training_epoch", [True, False])
def test_lightning_resumes_with_the_order_of_the_resumed_epoch(source, saved_after_training_epoch):
    def loader(seed):
        data = tl.open("rows.tl") if source == "file" else np.arange(20)
        return tl.batches(data, 8, shuffle=True, seed=seed, framework="torch")

    def fit(checkpoint):
        model = NotesItsRows()
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            "resumed" if checkpoint else "first",
            "{epoch}",
            save_top_k=-1,
            save_on_train_epoch_end=saved_after_training_epoch,
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=4, callbacks=saver, accelerator="cpu", **quiet)
        trainer.fit(model, loader(0), loader(1), ckpt_path=checkpoint)
        return model.seen

    tl.save(np.arange(20), "rows.tl")
    loaders = {"training": loader(0), "validation": loader(1)}
    expected = {
        (stage, epoch): torch.cat(list(loaders[stage])).tolist()
        for stage in loaders
        for epoch in range(4)
    }
    assert fit(None) == expected
    assert fit("first/epoch=1.ckpt") == {key: rows for key, rows in expected.items() if key[1] > 1}


def test_torch_tensors_are_indices():
    t = tl.arange(6).reshape(3, 2)
    assert t[torch.tensor([2])].tolist() == [[4, 5]]
    assert t[torch.tensor(2)].tolist() == [4, 5]
    assert t[torch.tensor([True, False, False])].tolist() == [[0, 1]]


@pytest.mark.parametrize("name", ["a.tl", "a.pt"])
def test_a_resumed_schedule_goes_on_as_it_would_have(name):
    def start():
        lr = torch.optim.lr_scheduler
        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1)
        stages = [lr.LinearLR(optimizer), lr.MultiStepLR(optimizer, [3, 6])]
        return optimizer, lr.SequentialLR(optimizer, stages, [5])

    def rates(optimizer, scheduler, steps):
        return [(optimizer.step(), scheduler.step(), scheduler.get_last_lr()) for _ in range(steps)]

    original = start()
    rates(*original, 2)
    tl.save([part.state_dict() for part in original], name)
    expected = rates(*original, 12)
    loads = [tl.load(name, framework="torch")] + ([torch.load(name)] if name == "a.pt" else [])
    for states in loads:
        resumed = start()
        for part, state in zip(resumed, states, strict=True):
            part.load_state_dict(state)
        assert rates(*resumed, 12) == expected


def test_torch_dtypes_are_dtypes():
    for dtype in DTYPES:
        assert tl.ones(2).to(getattr(torch, dtype.name)).dtype == dtype
    with pytest.raises(TypeError, match="cannot hold torch.qint8"):
        tl.ones(2, dtype=torch.qint8)


def test_mistakes_of_habit_name_their_remedy():
    with pytest.raises(TypeError, match=r"Save its state_dict\(\)"):
        tl.save(type("Saver", (), {"state_dict": dict})(), "a.tl")
    with pytest.raises(TypeError, match="torch.Tensor.*asarray"):
        tl.negative(tl.ones(2), out=torch.ones(2))
    with pytest.raises(TypeError, match=r"tolist\(\)"):
        tl.save(np.unique(["cat"]), "a.tl")
    with pytest.raises(ValueError, match=r"out\[:2\]"):
        tl.take(tl.ones(9, 3), [0, 1], axis=0, out=tl.ones(4, 3))
