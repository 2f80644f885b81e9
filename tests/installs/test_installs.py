"""Each way to install the package works outside the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT

# What is short, and depends most on the versions of NumPy and Python.
SENSITIVE_TESTS = ["elementwise", "reductions", "selection", "exchange", "pickle", "stored_files"]


def run(*command, **options):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    with pytest.MonkeyPatch.context() as monkeypatch:
        optimize_only(monkeypatch, level=1)
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    (sdist,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    return sdist, wheel


def install(*requirements, python=sys.executable):
    run(python, "-m", "venv", "env")
    run("env/bin/pip", "install", *requirements)
    where = run("env/bin/python", "-c", "import tensorlib as tl; tl.save([1], 'a.tl'); print(tl)")
    assert str(Path("env").resolve()) in where
    assert "came back identical" in run("env/bin/python", ROOT / "examples/tour.py")
    assert "a.tl" in run("env/bin/tensorlib", "verify", "a.tl")


def run_tests(names, *options):
    run("env/bin/pip", "install", "pytest", "pytest-xdist")
    files = [next(ROOT.glob(f"tests/*/test_{name}.py")) for name in names]
    run("env/bin/pytest", "-q", "-n", "auto", "-p", "no:cacheprovider", *options, *files)


def optimize_only(monkeypatch, level):
    """To save time. All other tests run on a full build."""
    monkeypatch.setenv("CC", f"""sh -c 'exec cc "$@" -O{level} -g0' cc""")


def version_of(name):
    return run("env/bin/python", "-c", f"import {name}; print({name}.__version__)").strip()


def test_the_wheel_is_typed_and_declares_its_extras(dist):
    with zipfile.ZipFile(dist[1]) as wheel:
        names = wheel.namelist()
        metadata = wheel.read(next(name for name in names if name.endswith("METADATA"))).decode()
    assert {"tensorlib/py.typed", "tensorlib/_core.pyi"} <= set(names)
    assert {name.split("/")[0].split("-")[0] for name in names} == {"tensorlib"}
    assert "Provides-Extra: dask" in metadata
    assert "Provides-Extra: fsspec" in metadata


def test_one_wheel_works_with_the_oldest_numpy_and_the_newest(dist):
    install(dist[1], "numpy==2.0.*")
    assert version_of("numpy").startswith("2.0.")
    # In these NumPy 2.0 is no oracle: it gives other results, or crashes on huge Python integers.
    unlike = "[ceil [floor] [trunc [pow [less [greater equal] [lt] [le] [gt] [ge] [eq] [ne]"
    others = f"not ({' or '.join(unlike.split())} or clip or foreign_owners)"
    run_tests(SENSITIVE_TESTS, "-k", others)
    run("env/bin/pip", "install", "--upgrade", "numpy")
    assert not version_of("numpy").startswith("2.0.")
    assert "came back identical" in run("env/bin/python", ROOT / "examples/tour.py")


def test_the_sdist_installs_on_the_newest_python(dist, monkeypatch):
    """NEWEST_PYTHON names it."""
    optimize_only(monkeypatch, level=1)
    install(dist[0], "array-api-strict", python=os.environ.get("NEWEST_PYTHON", sys.executable))
    run_tests([*SENSITIVE_TESTS, "array_api", "batches", "dlpack", "save_load", "writer"])


def test_a_git_url_installs_with_the_extras(dist, monkeypatch):
    optimize_only(monkeypatch, level=0)
    with tarfile.open(dist[0]) as archive:
        archive.extractall("unpacked", filter="data")
    (repository,) = Path("unpacked").resolve().iterdir()
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Release"]):
        run("git", *arguments, cwd=repository)
    install(f"tensorlib[dask,fsspec] @ git+file://localhost{repository}")
    run("env/bin/python", "-c", "import tensorlib.dask, fsspec")


def test_cibuildwheel_reads_its_configuration():
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers"]
    builds = run(*command, "--platform", "linux", "--archs", "x86_64,aarch64", ROOT).split()
    assert {"cp311-manylinux_x86_64", "cp314-manylinux_aarch64"} <= set(builds)
    assert "cp314t-musllinux_x86_64" in builds
