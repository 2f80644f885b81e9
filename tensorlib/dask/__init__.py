"""Dask arrays from and to files. The data goes between the workers and the storage, never through
the client."""

try:
    import dask.array as _  # noqa: F401
except ImportError:
    raise ImportError("tensorlib.dask needs Dask: pip install 'dask[array]'") from None

from ._loading import load
from ._saving import save

__all__ = ["load", "save"]
