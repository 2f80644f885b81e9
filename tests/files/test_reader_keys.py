"""A Reader answers get, and shows its keys, as a dict does."""

import pytest

import tensorlib as tl


@pytest.mark.parametrize("name", ["a.tl", "a.pt", "a.npz", "a.safetensors"])
def test_get_and_repr(name):
    tl.save({"bias": tl.ones(2), "weight": tl.ones(3)}, name)
    with tl.open(name) as f:
        assert f.get("weight").shape == (3,)
        assert (f.get("other"), f.get("other", 5)) == (None, 5)
        assert repr(f).endswith(f"{name}': 'bias', 'weight'>")
        root = f.root
        assert repr(root) == "<lazy dict of 2 keys: 'bias', 'weight'>"
    assert repr(f).endswith(", closed>")
    assert repr(root) == "<lazy dict of 2 keys>"
    with pytest.raises(ValueError, match="closed"):
        f.get("weight")


def test_a_repr_is_short_however_many_and_long_the_keys_are():
    tl.save({"model": dict.fromkeys(["x" * 9999, *range(14_999)], tl.ones(1))}, "a.tl")
    with tl.open("a.tl") as f:
        text = repr(f["model"])
    assert text.endswith("17, 18 and 14980 more>")
    assert len(text) < 300


@pytest.mark.parametrize(("saved", "end"), [({"step": 1}, ": 'step'>"), (tl.ones(2), "a.tl'>")])
def test_the_repr_of_other_roots(saved, end):
    tl.save(saved, "a.tl")
    with tl.open("a.tl") as f:
        assert repr(f).endswith(end)
