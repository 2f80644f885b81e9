"""Finds and runs the examples in the README and in docs/."""

import doctest
import re

from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IMPORTS_A_PEER = re.compile(
    r"(import|from) (torch|safetensors|jax|pandas|matplotlib|fsspec|dask|polars)\b"
)


def examples(*, with_peers):
    """Each block stands alone, apart from the imports of tensorlib and NumPy."""
    return {
        f"{page.name}-{number}": (language, code)
        for page in PAGES
        for number, (language, code) in enumerate(
            re.findall(r"^```(python|pycon)\n(.*?)^```", page.read_text(), re.M | re.S)
        )
        if bool(IMPORTS_A_PEER.search(code)) == with_peers
    }


def run(language, code):
    if "import jax" in code:  # once JAX has started, it objects to any fork
        run_python(code)
        return
    names = {}
    exec("import numpy as np, tensorlib as tl", names)
    if language == "python":
        exec(code, names)
        return
    test = doctest.DocTestParser().get_doctest(code, names, "example", None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert results.attempted
    assert not results.failed
