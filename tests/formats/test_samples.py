"""Files by other writers, which are not part of this repository.

The folder is ``../shared/samples`` beside the checkout, or the one that TENSORLIB_SAMPLES names.
Its ``expected.json`` gives each file's tensors by path, or why it is not a file of tensors.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import tensorlib as tl
from tensorlib.cli import main

FOLDER = Path(os.environ.get("TENSORLIB_SAMPLES", ROOT.parent / "shared/samples")).resolve()
if not (FOLDER / "expected.json").exists():
    pytest.skip(f"no samples in {FOLDER}; set TENSORLIB_SAMPLES", allow_module_level=True)

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
BINARY = [name for name in EXPECTED if not name.endswith(".csv")]


def tensors_in(node, path=(), inside=()):
    """A path never goes back into a container that it is in. Keys that are tables have no name."""
    if isinstance(node, tl.Tensor | tl.LazyTensor):
        digest = hashlib.sha256(node[...].tobytes()).hexdigest()
        facts = {"dtype": node.dtype.name, "shape": list(node.shape), "sha256": digest}
        yield "/".join(path), facts
    elif hasattr(node, "__len__") and not isinstance(node, str | bytes) and id(node) not in inside:
        for key, member in node.items() if hasattr(node, "items") else enumerate(node):
            if isinstance(key, str | int):
                yield from tensors_in(member, (*path, str(key)), (*inside, id(node)))


def as_lists(node):
    if hasattr(node, "items"):
        return {key: as_lists(member) for key, member in node.items()}
    node = node.tolist() if hasattr(node, "tolist") else node
    return [as_lists(member) for member in node] if isinstance(node, list) else node


@pytest.mark.parametrize("name", BINARY)
def test_a_sample_gives_its_tensors_or_its_refusal(name):
    path, expected = FOLDER / name, EXPECTED[name]
    if "unsupported" in expected:
        tl.verify(path)
        kind = expected["unsupported"].split()[0]
        if kind in ("string", "object"):
            assert as_lists(tl.load(path)) == as_lists(np.load(path, allow_pickle=True))
            return
        with pytest.raises(tl.FormatError, match=f"{name}: .*the {kind} dtype"):
            tl.load(path)
        return
    assert dict(tensors_in(tl.load(path))) == expected["tensors"]
    with tl.open(path) as f:
        assert dict(tensors_in(f.root)) == expected["tensors"]
    assert main(["verify", str(path)]) == main(["info", str(path)]) == 0
