"""Builds the extension module. Everything else is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup

SOURCES = Path("csrc")

setup(
    ext_modules=[
        Extension(
            "tensorlib._core",
            sources=sorted(str(path) for path in SOURCES.glob("*/*.c")),
            depends=sorted(str(path) for path in SOURCES.glob("*/*.h")),
            include_dirs=[str(SOURCES)],
            define_macros=[("_GNU_SOURCE", None), ("NDEBUG", None)],
            libraries=["m"],
            extra_compile_args=[
                *("-std=c11", "-O3", "-pthread", "-fvisibility=hidden", "-fno-plt"),
                *("-isystem", numpy.get_include()),
            ],
            extra_link_args=["-pthread"],
        )
    ]
)
