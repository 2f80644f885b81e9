"""Dependencies point one way, as docs/architecture.md says. This reads the source to see."""

import ast
import graphlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import tensorlib
from tensorlib.io.formats import NAMES

# Lowest first. A part may use itself and earlier rows, but not its neighbours.
PYTHON_LAYERS = [
    ["_core"],
    ["_config", "_dtypes", "_fork", "_seeds", "_threads"],
    ["_sharing"],
    ["_ragged"],
    ["io", "_creation", "_guard", "_views"],
    ["_math", "_random"],
    ["_shared", "fft", "linalg"],
    ["checkpoints", "cli", "dask", "data"],
    ["lightning", "torch"],
    ["__init__", "__main__"],
]
C_LAYERS = [
    ["kernels"],
    ["core"],
    ["io"],
    ["python/base"],
    ["python/exchange"],
    ["python/methods"],
    ["python/math", "python/files"],
    ["python"],
]
# Here one header may declare what several files define. The kernels share a table, and the
# two passes over a CSV file share theirs.
SHARED_HEADERS = {"kernels", "io"}
IMPORT_BY_NAME = {"__init__", "io.formats.__init__"}


def read_all(folder, pattern):
    paths = (ROOT / folder).rglob(pattern)
    return {path.relative_to(ROOT / folder).as_posix(): path.read_text() for path in paths}


PYTHON = {
    path.removesuffix(".py").replace("/", "."): text
    for path, text in read_all("tensorlib", "*.py").items()
}
C = read_all("csrc", "*.[ch]")


def names_imported(module, text):
    """In full, wherever the statement is: in a function and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ["tensorlib", *module.split(".")][: -node.level] if node.level else []
            origin = ".".join(filter(None, [*package, node.module]))
            yield from (f"{origin}.{alias.name}" for alias in node.names)
    if module == "io.formats.__init__":
        yield from (f"tensorlib.io.formats.{name}" for name in NAMES)


def home_of(name, modules):
    steps = name.split(".")[1:]
    prefixes = [".".join(steps[:n]) for n in range(len(steps), 0, -1)]
    candidates = [module for prefix in prefixes for module in (prefix, f"{prefix}.__init__")]
    return next((module for module in candidates if module in modules), "__init__")


def cycles(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"cycle: {' <- '.join(error.args[1])}"


def python_violations(sources):
    rank = {part: number for number, row in enumerate(PYTHON_LAYERS) for part in row}
    modules, graph = {*sources, "_core"}, {}
    for module, text in sources.items():
        ours = [name for name in names_imported(module, text) if re.match(r"tensorlib\b", name)]
        graph[module] = {home_of(name, modules) for name in ours}
        part = module.partition(".")[0]
        if part not in rank:
            yield f"{module} is in no layer"
            continue
        if (
            re.search(r"import_module|__import__\(.tensorlib", text)
            and module not in IMPORT_BY_NAME
        ):
            yield f"{module} imports by name"
        for used in graph[module]:
            other = used.partition(".")[0]
            if other != part and rank.get(other, -1) >= rank[part]:
                yield f"{module} uses {used}"
    yield from cycles(graph)


def folder_of(path):
    return path.rpartition("/")[0]


def c_violations(sources):
    rank = {folder: number for number, row in enumerate(C_LAYERS) for folder in row}
    graph = {}
    for path, text in sources.items():
        folder = folder_of(path)
        if folder not in rank:
            yield f"{path} is in no layer"
            continue
        # A file and its header are one node.
        used = graph.setdefault(path if folder in SHARED_HEADERS else path[:-2], set())
        for mark, header in re.findall(r'(?m)^\s*#\s*include\s*(["<])([^">]+)', text):
            other = folder_of(header)
            if mark == '"' or header in sources:
                is_below = other == folder or rank.get(other, len(rank)) < rank[folder]
                is_allowed = header in sources and is_below
                if header[:-2] != path[:-2]:
                    used.add(header if other in SHARED_HEADERS else header[:-2])
            else:
                is_allowed = folder.startswith("python") or not re.search("Python|numpy/", header)
            if not is_allowed:
                yield f"{path} uses {header}"
    yield from cycles(graph)


def external_names(text):
    """What a file declares and what it defines for other files, from the first column on."""
    declared, defined = set(), set()
    start = r"(?m)^(?!static|typedef|struct|enum)(?:__attribute__\S* )?\w[\w *]*?"
    for name, end in re.findall(start + r"\b(tl_\w+)\([^;{]*([;{])", text):
        (declared if end == ";" else defined).add(name)
    for names in re.findall(start + r" (tl_\w+(?:, tl_\w+)*)(?:\[\w*\])?;", text):
        declared.update(names.split(", "))
    defined.update(re.findall(start + r" (tl_\w+)(?:\[\w*\])? =", text))
    return declared, {name for name in defined if not name.endswith("_family")}


def header_violations(sources):
    for stem in {path[:-2] for path in sources if folder_of(path) not in SHARED_HEADERS}:
        declared, _ = external_names(sources.get(f"{stem}.h", ""))
        borrowed, defined = external_names(sources.get(f"{stem}.c", ""))
        yield from (f"{stem}.h declares {name} for another file" for name in declared - defined)
        yield from (f"{stem}.h lacks {name}" for name in defined - declared)
        yield from (f"{stem}.c declares {name} without a header" for name in borrowed)


def test_python_imports_point_down():
    assert list(python_violations(PYTHON)) == []


def test_c_includes_point_down():
    assert list(c_violations(C)) == []


def test_each_header_declares_exactly_what_its_file_defines():
    assert list(header_violations(C)) == []


def test_the_extension_calls_up_only_through_its_hooks():
    imported = re.findall(
        r'(?:PyImport_\w+|find_hook)\([^;]*"(tensorlib[^"]*)"', "".join(C.values())
    )
    assert set(imported) == {"tensorlib._math.hooks", "tensorlib._sharing.hooks"}


@pytest.mark.parametrize(
    ("module", "planted", "complaint"),
    [
        ("io.formats.npy", "from ...data import order", "io.formats.npy uses data.order"),
        ("_threads", "def f():\n    from .io import lazy", "_threads uses io.lazy"),
        ("_views", "if TYPE_CHECKING:\n    import tensorlib.io", "_views uses io.__init__"),
        ("_views", "from . import Tensor", "_views uses __init__"),
        ("_random", "from ._math import bridge", "_random uses _math.bridge"),
        ("_views", "import_module(name)", "_views imports by name"),
        ("io.lazy", "from .reader import Reader", "cycle"),
        ("io.formats.t7", "from . import identify", "cycle"),
        ("newcomer", "", "newcomer is in no layer"),
    ],
)
def test_a_planted_import_is_found(module, planted, complaint):
    sources = PYTHON | {module: f"{PYTHON.get(module, '')}\n{planted}\n"}
    assert any(found.startswith(complaint) for found in python_violations(sources))


@pytest.mark.parametrize(
    ("path", "header", "complaint"),
    [
        ("core/copy.c", '"io/read.h"', "core/copy.c uses io/read.h"),
        ("kernels/dispatch.c", "<core/dtype.h>", "kernels/dispatch.c uses core/dtype.h"),
        ("io/read.c", '"../python/module.h"', "io/read.c uses ../python/module.h"),
        ("io/read.c", "<Python.h>", "io/read.c uses Python.h"),
        ("core/layout.h", '"core/views.h"', "cycle"),
        ("core/pool.c", '"core/copy.h"', "cycle"),
        ("python/exchange/ndarray.c", '"python/exchange/convert.h"', "cycle"),
        ("python/base/state.h", '"python/math/function_table.h"', "python/base/state.h uses"),
        ("python/exchange/torch.c", '"python/methods/out.h"', "python/exchange/torch.c uses"),
        ("python/files/csv.c", '"python/math/ufuncs.h"', "python/files/csv.c uses"),
        ("python/extras/new.c", "<stdio.h>", "python/extras/new.c is in no layer"),
    ],
)
def test_a_planted_include_is_found(path, header, complaint):
    sources = C | {path: f"{C.get(path, '')}\n#include {header}\n"}
    assert any(found.startswith(complaint) for found in c_violations(sources))


@pytest.mark.parametrize(
    ("path", "planted", "complaint"),
    [
        ("python/base/tensor.h", "void *tl_py_fail(\n    int);", "declares tl_py_fail for another"),
        ("python/base/state.h", "extern int tl_count;", "declares tl_count for another"),
        ("python/methods/take.c", "tl_tensor *tl_py_take(void) {}", "take.h lacks tl_py_take"),
        ("core/pool.c", "const int tl_sizes[2] = {0};", "pool.h lacks tl_sizes"),
        ("python/base/gil.c", "bool tl_py_resize(void);", "tl_py_resize without a header"),
    ],
)
def test_a_planted_declaration_is_found(path, planted, complaint):
    sources = C | {path: f"{C[path]}\n{planted}\n"}
    assert any(complaint in found for found in header_violations(sources))


def test_a_new_format_takes_the_one_short_module_that_the_docs_show():
    [module] = re.findall(r"(?ms)^```py\n(.*?)^```", (ROOT / "docs/architecture.md").read_text())
    assert module.count("\n") < 20
    package = Path(shutil.copytree(Path(tensorlib.__file__).parent, "site/tensorlib"))
    (package / "io/formats/idx.py").write_text(module)
    names = package / "io/formats/__init__.py"
    names.write_text(names.read_text().replace("NAMES = (", 'NAMES = ("idx", '))
    Path("digits").write_bytes(bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, *range(6)]))
    code = """if True:
        import tensorlib as tl, tensorlib.cli
        tensorlib.cli.main(["convert", "digits", "a.npy"])
        print(tl.load("digits", mmap=True)[0], tl.open("digits")[1], tl.load("a.npy").shape)
    """
    environment = os.environ | {"PYTHONPATH": "site"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "[0 1 2] [3 4 5] (2, 3)\n"
