import re
import subprocess
import sys

import pytest
from examples_in_docs import PAGES, examples, run
from support import ROOT

import tensorlib as tl

EXAMPLES = examples(with_peers=False)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name):
    run(*EXAMPLES[name])


def test_links_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", p.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_in_the_reference():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
    names = {*tl.__all__, *tl.linalg.__all__, *tl.fft.__all__}
    names |= {name for name in dir(tl.Tensor) if name[0] != "_"}
    assert names - words == set()


def test_the_tour_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/tour.py"], text=True)
    assert "15,000 tensors came back identical" in output
