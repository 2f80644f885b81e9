import re
import subprocess
import sys

import pytest
from examples_in_docs import PAGES, examples, run
from reference_page import missing_from_reference
from support import ROOT

import tensorlib as tl
from tensorlib.cli import main

EXAMPLES = examples(with_peers=False)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name):
    run(*EXAMPLES[name])


def test_links_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", p.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def public_members():
    """Under the names that the reference gives them."""
    for prefix, module in (("", tl), ("linalg.", tl.linalg), ("fft.", tl.fft)):
        yield from ((prefix + name, getattr(module, name)) for name in module.__all__)
    classes = {"t": tl.Tensor, "info": type(tl.__array_namespace_info__())}
    classes |= {"r": tl.Ragged, "LazyRagged": tl.LazyRagged}
    classes |= {"loader": type(tl.batches(tl.ones(1), 1))}
    classes |= {
        kind.__name__: kind for kind in (tl.Reader, tl.LazyTensor, tl.Writer, tl.Checkpoints)
    }
    for prefix, kind in classes.items():
        yield from ((f"{prefix}.{n}", getattr(kind, n)) for n in dir(kind) if n[0] != "_")


def test_every_public_name_is_in_the_reference_with_its_arguments():
    assert missing_from_reference(public_members()) == []


def test_a_missing_name_or_argument_is_noticed():
    planted = {"unheard_of": 1, "load": lambda file, *, unheard_of=None: None}
    assert missing_from_reference(planted.items()) == ["unheard_of", "load"]


@pytest.mark.parametrize("command", ["", "info", "verify", "diff", "convert"])
def test_every_command_and_flag_is_in_the_reference(capsys, command):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    usage = capsys.readouterr().out
    words = {*re.findall(r"--[-\w]+", usage), *re.findall(r"(?<=[{,])\w+(?=[,}])", usage)}
    section = (ROOT / "docs/reference.md").read_text().partition("## The command")[2]
    assert "--help" in words
    assert words <= set(re.findall(r"[-\w]+", section))


def test_the_tour_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/tour.py"], text=True)
    assert "15,000 tensors came back identical" in output
