import gc
import os
import random
import subprocess
from pathlib import Path

import pytest

import tensorlib as tl

# These need programs of their own, and have make targets of their own.
collect_ignore = ["installs", "object_store"]


def pytest_addoption(parser):
    parser.addoption("--peers", action="store_true", help="also run tests/peers")
    parser.addoption("--sanitized", action="store_true", help="the extension is the ASan build")


def pytest_configure(config):
    if config.getoption("--sanitized") and "asan" not in tl.__file__:
        raise pytest.UsageError(f"--sanitized, but tensorlib comes from {tl.__file__}")
    # Its threads would spin for a while in each of the many processes that the tests start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    gc.freeze()  # or every collection would walk through thousands of tests


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "peers" and not config.getoption("--peers") else None


def pytest_runtest_setup(item):
    if item.config.getoption("--sanitized") and item.get_closest_marker("unsanitized"):
        pytest.skip("sanitizers distort what this test measures")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so a failure repeats."""
    return random.Random(request.node.name)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = tl.get_num_threads()
    tl.set_num_threads(request.param)
    yield request.param
    tl.set_num_threads(before)


@pytest.fixture
def compile_library():
    """Gives the path of a library to preload."""

    def compile_library(source):
        library = Path(Path(source).stem + ".so").absolute()
        command = ["cc", "-D_GNU_SOURCE", "-w", "-shared", "-fPIC", source, "-o", library]
        subprocess.run(command, check=True)
        return str(library)

    return compile_library
