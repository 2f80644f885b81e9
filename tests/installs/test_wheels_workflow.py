"""Checks what the workflow for wheels names, without running it."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

WORKFLOW = (ROOT / ".github/workflows/wheels.yml").read_text()
PLATFORMS = re.findall(r"\{ platform: (\w+),", WORKFLOW)


def test_it_covers_both_c_libraries_on_both_processors_and_macos():
    linux = {f"{libc}linux_{arch}" for libc in ("many", "musl") for arch in ("x86_64", "aarch64")}
    assert set(PLATFORMS) == {*linux, "macosx_arm64"}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_job_has_wheels_to_build(platform):
    system, arch = platform.split("_", 1)
    [selector] = re.findall(r"CIBW_BUILD: (.*)", WORKFLOW)
    environment = os.environ | {"CIBW_BUILD": selector.replace("${{ matrix.platform }}", platform)}
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers", ROOT]
    command += ["--platform", "macos" if system == "macosx" else "linux", "--archs", arch]
    builds = subprocess.check_output(command, env=environment, text=True).split()
    assert {f"cp311-{platform}", f"cp314-{platform}"} <= set(builds)


def test_the_tests_that_a_wheel_gets_exist():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["cibuildwheel"]
    paths = [word for word in " ".join(settings["test-command"]).split() if "/" in word]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert {path.split("/")[0] for path in paths} <= set(settings["test-sources"])
