"""load, loads and verify."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from .._core import Tensor
from . import objects, trees
from .contents import Contents, is_manifest, refuse_manifest, select
from .files import Path, Readable
from .records import state_dict
from .remote.urls import StorageOptions, located

Framework = Literal["numpy", "torch"] | None


def load(
    file: Path | Readable,
    *,
    keys: Iterable[str | int] | None = None,
    mmap: bool = False,
    framework: Framework = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Load a .tl, .npy, .npz, safetensors, PyTorch or Torch7 file, or a sharded checkpoint.

    The format is told by the contents. No code is run, and what is read is verified as far as the
    format has checksums. Raises FormatError on damage.

    ``keys`` picks top-level keys of a dict. ``framework`` is "numpy" or "torch", to get their
    arrays instead of tensors: PyTorch's ``load_state_dict`` needs its own. All are on the CPU.

    ``mmap`` maps the file copy-on-write and checks only its index; if another program truncates the
    file, touching such a tensor kills the process with SIGBUS.

    ``storage_options`` go to fsspec, for a URL. From a file object it consumes exactly one .tl
    object, and raises EOFError after the last.
    """
    file = located(file, storage_options)
    return objects.apply(_loader(keys, mmap, framework), file, "load", needs_file=mmap)


def loads(
    data: Any, *, keys: Iterable[str | int] | None = None, framework: Framework = None
) -> Any:
    """Load from bytes or any other contiguous buffer. The result shares no memory with it."""
    return objects.apply_to_buffer(_loader(keys, False, framework), data)


def verify(file: Path | Readable, *, storage_options: StorageOptions = None) -> None:
    """Check a file as ``load`` would, without keeping its tensors. Raises FormatError on damage.

    Of a path it checks every object in the file; of a file object, the next one. Of a sharded
    dataset it checks every shard.
    """
    file = located(file, storage_options)
    if objects.apply(_verify, file, "verify", which="every"):
        from .dataset import damage_to_shards

        for error in damage_to_shards(file):
            raise error


def _verify(contents: Contents) -> bool:
    contents.verify(None)
    contents.verify_rest()
    contents.tree(range(len(contents)))
    return is_manifest(contents)


def _mapped(contents: Contents, numbers: list[int] | None) -> list[Tensor]:
    tensors: list[Any] = list(contents.map(numbers))
    if missing := [at for at, t in enumerate(tensors) if t is None]:
        from .mapping import map_copies

        copies = map_copies(contents, [numbers[at] for at in missing] if numbers else missing)
        for at, copy in zip(missing, copies, strict=True):
            tensors[at] = copy
    return tensors


def converter(framework: Framework) -> Callable[[Tensor], Any] | None:
    if framework is None:
        return None
    if framework == "numpy":
        return Tensor.numpy
    if framework != "torch":
        raise ValueError(f"framework is None, 'numpy' or 'torch', not {framework!r}")
    from_dlpack: Callable[[Tensor], Any] = __import__("torch").from_dlpack
    return from_dlpack


def _loader(keys: Iterable[str | int] | None, mmap: bool, framework: Framework) -> objects.Action:
    if isinstance(keys, (str, bytes)):
        raise TypeError(f"keys takes a list of keys, such as [{keys!r}]")
    wanted = None if keys is None else list(keys)
    convert = converter(framework)

    def load_object(contents: Contents) -> Any:
        refuse_manifest(contents)
        positions, numbers = (None, None) if wanted is None else select(contents, wanted)
        tensors = _mapped(contents, numbers) if mmap else contents.read(numbers)
        leaves = list(map(convert, tensors)) if convert else tensors
        if positions is None or numbers is None:
            return contents.tree(leaves)
        by_number = dict(zip(numbers, leaves, strict=True))
        picked = {key: contents.tree(by_number, position) for key, position in positions.items()}
        if trees.METADATA not in picked:
            return picked
        metadata = picked.pop(trees.METADATA)
        return state_dict(picked, metadata)

    return load_object
