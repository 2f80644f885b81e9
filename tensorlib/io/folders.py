"""Which file a folder stands for: a distributed checkpoint's index, or a model's weights."""

import errno
import os
from contextlib import suppress

from .files import name_of
from .remote.urls import Url
from .sources import Source, at_url, open_source

DCP_INDEX = ".metadata"

# In the order in which transformers, diffusers and PEFT look for them.
_MODEL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
)


def main_file(folder: str | Url) -> tuple[str, Source]:
    """Its name, and the open file."""
    for name in (DCP_INDEX, *_MODEL_FILES):
        if source := file_in(folder, name):
            return name, source
    raise IsADirectoryError(
        errno.EISDIR,
        f"Is a directory, and has neither the {DCP_INDEX} of a finished distributed checkpoint "
        "nor a model's weights, such as model.safetensors. For a folder of numbered steps, use "
        "Checkpoints(folder).restore()",
        name_of(folder),
    )


def file_in(folder: str | Url, name: str) -> Source | None:
    if isinstance(folder, Url):
        with suppress(FileNotFoundError, IsADirectoryError):
            return open_source(folder.beside(os.path.join(folder.base_name, name)))
        return None
    path = os.path.join(folder, name)
    # A broken link is an error. To pass over it could give other weights than those that are meant.
    return open_source(path) if os.path.lexists(path) else None


def unless_folder(url: Url) -> Source | None:
    """HTTP has no folders. At a URL that ends in a slash, a page or nothing stands for one."""
    try:
        source = at_url(url)
    except IsADirectoryError:
        return None
    except FileNotFoundError:
        if url.base_name:
            raise
        return None
    return source if url.base_name or not source.head().lstrip().startswith(b"<") else None


def is_dcp_index(source: Source) -> bool:
    """By its name alone."""
    place = source.place
    if isinstance(place, Url):
        return place.base_name == DCP_INDEX
    return place is not None and place.endswith(f"/{DCP_INDEX}")
