"""What this installation is and how it runs."""

import sys

import numpy as np

from . import _core

__version__ = "0.1.0"


def show_config() -> None:
    """Print the versions, the SIMD kernels in use, the thread count and the cache limit."""
    print(f"tensorlib    {__version__}")
    print(f"python       {sys.version.split()[0]}")
    print(f"numpy        {np.__version__}")
    print(f"simd         {_core.simd}")
    print(f"threads      {_core.get_num_threads()}")
    print(f"cache limit  {_core.cache_limit() >> 20} MiB")
