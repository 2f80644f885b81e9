"""load, loads and verify."""

import fcntl
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal

from .._core import Table, Tensor
from . import objects, trees
from .contents import Contents
from .files import Path, Readable
from .formats import tl
from .formats.base import Options
from .records import state_dict
from .remote.urls import StorageOptions, located
from .sinks import Spool

_MOST_READ_INSTEAD_OF_MAPPED = 8 << 20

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
    contents.table.verify(None)
    contents.verify_rest()
    return contents.is_manifest


def _mapped(table: Table, numbers: list[int] | None) -> list[Tensor]:
    tensors: list[Any] = table.map(numbers)
    missing = [at for at, t in enumerate(tensors) if t is None]
    if missing:
        copies = _mapped_copies(table, [numbers[at] for at in missing] if numbers else missing)
        for at, copy in zip(missing, copies, strict=True):
            tensors[at] = copy
    return tensors


def _mapped_copies(table: Table, numbers: list[int]) -> list[Tensor]:
    """Maps tensors that cannot be used where they lie, by way of an aligned copy on disk."""
    infos = [table[number] for number in numbers]
    if sum(info.nbytes for info in infos) <= _MOST_READ_INSTEAD_OF_MAPPED:
        return table.read(numbers)
    import tempfile

    problem = (
        "cannot map tensors that are misaligned, big-endian or otherwise unusable where they lie. "
        f"They would be copied to {tempfile.gettempdir()}, but"
    )
    ways_out = (
        "Set TMPDIR to another folder, use open(), or make a file that maps as it is with "
        "'tensorlib convert'"
    )
    spool = Spool()
    spool.part_bytes //= 8  # the point of mapping is to take little memory
    spool.open(0)
    with suppress(OSError, AttributeError):
        fcntl.fcntl(spool.source().data, fcntl.F_GET_SEALS)  # which only files in memory have
        raise ValueError(f"{problem} that is in memory. {ways_out}")
    try:
        tl.write(infos, spool, Options())
    except OSError as error:
        if error.filename:  # which is the source's
            raise
        raise OSError(error.errno, f"{problem}: {error.strerror}. {ways_out}") from None
    return _mapped(tl.TlContents(spool.source()).table, None)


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
        contents.refuse_manifest()
        nodes, numbers = (None, None) if wanted is None else contents.select(wanted)
        tensors = _mapped(contents.table, numbers) if mmap else contents.table.read(numbers)
        leaves = list(map(convert, tensors)) if convert else tensors
        if nodes is None or numbers is None:
            return contents.build(contents.root, leaves)
        by_number = dict(zip(numbers, leaves, strict=True))
        picked = {key: contents.build(node, by_number) for key, node in nodes.items()}
        if trees.METADATA not in picked:
            return picked
        metadata = picked.pop(trees.METADATA)
        return state_dict(picked, metadata)

    return load_object
