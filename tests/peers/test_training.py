import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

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


def test_torch_tensors_are_indices():
    t = tl.arange(6).reshape(3, 2)
    assert t[torch.tensor([2])].tolist() == [[4, 5]]
    assert t[torch.tensor(2)].tolist() == [4, 5]
    assert t[torch.tensor([True, False, False])].tolist() == [[0, 1]]
