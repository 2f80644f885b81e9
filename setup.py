"""Builds the extension module. Everything else is in pyproject.toml."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("csrc")
FREE_THREADED = "1" if sysconfig.get_config_var("Py_GIL_DISABLED") else "0"


class BuildOnAllCores(build_ext):
    """setuptools compiles the files of one extension one after another."""

    def build_extensions(self) -> None:
        compile_files = self.compiler.compile

        def compile_each(sources: list[str], **options: Any) -> list[str]:
            objects = self.compiler.object_filenames(sources, output_dir=options["output_dir"])
            for path in objects:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
                list(pool.map(lambda source: compile_files([source], **options), sources))
            return objects

        self.compiler.compile = compile_each
        super().build_extensions()


setup(
    cmdclass={"build_ext": BuildOnAllCores},
    ext_modules=[
        Extension(
            "tensorlib._core",
            sources=sorted(str(path) for path in SOURCES.rglob("*.c")),
            depends=sorted(str(path) for path in SOURCES.rglob("*.h")),
            include_dirs=[str(SOURCES)],
            define_macros=[
                ("_GNU_SOURCE", None),
                ("NDEBUG", None),
                ("TL_FREE_THREADED", FREE_THREADED),
            ],
            libraries=["m"],
            extra_compile_args=[
                *("-std=c11", "-O3", "-pthread", "-fvisibility=hidden", "-fno-plt"),
                "-ffp-contract=off",  # so that sums have the same bits on every processor
                *("-isystem", numpy.get_include()),
            ],
            extra_link_args=["-pthread"],
        )
    ],
)
