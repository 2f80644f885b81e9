"""load, loads and verify."""

import fcntl
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from .._core import FormatError, Table, Tensor, broadcast_to, empty
from . import objects, pending, trees
from .casting import floating_dtype, to_cast
from .contents import Contents, Node
from .files import Path, Readable, is_many
from .formats import tl
from .formats.base import Options
from .frameworks import Framework, converter, only_in_ragged
from .rebuilding import Rebuilder, with_objects
from .records import state_dict
from .reducing import Classes, by_name
from .remote.urls import StorageOptions, located
from .sinks import Spool
from .sources import Source

_F_GET_SEALS = 1034  # Linux's number, which some builds of Python lack
_MOST_READ_INSTEAD_OF_MAPPED = 8 << 20
_OVERWRITTEN = "The target of into= is partly overwritten"


def load(
    file: Path | Readable | Sequence[Path | Readable],
    *,
    keys: Iterable[Any] | None = None,
    into: Any = None,
    strict: bool = True,
    dtype: Any = None,
    mmap: bool | Literal["r"] = False,
    framework: Framework = None,
    classes: Classes = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Load a .tl, NumPy, safetensors, PyTorch, pickle or Torch7 file, or a checkpoint's folder.

    The format is told by the contents. No code is run, and what is read is verified as far as the
    format has checksums. Raises FormatError on damage.

    ``keys`` picks top-level keys of a dict. ``framework`` is "numpy", "torch" or "jax", to get
    their arrays instead of tensors. ``dtype`` casts floating tensors as they are read. ``classes``
    lists those whose saved instances are to be made again.

    ``into`` is a tree like the saved one. Each tensor is read straight into the one at its path,
    and each object with ``load_state_dict`` is restored. The result has those at their places. A
    mismatch raises ValueError before anything changes; ``strict=False`` passes over keys that only
    one side has.

    ``mmap`` maps the file copy-on-write and checks only its index; if another program truncates the
    file, touching such a tensor kills the process with SIGBUS. With ``mmap="r"`` the tensors are
    read-only, and multiprocessing sends them as references to the file.

    ``storage_options`` go to fsspec, for a URL. From a file object it consumes exactly one .tl
    object, and raises EOFError after the last. A list of files is joined as ``open`` does.
    """
    if is_many(file):
        from . import many

        if mmap:
            raise ValueError("a list of files cannot be mapped as one. open() reads it lazily")
        apply = partial(many.apply, files=file, storage_options=storage_options)
        if into is None:
            return apply(_loader(keys, False, framework, dtype, by_name(classes)))
        return _restore(apply, into, strict, keys, framework, dtype, by_name(classes))
    file, known = pending.after(located(file, storage_options)), by_name(classes)
    if isinstance(mmap, str) and mmap not in ("r", "c"):
        raise ValueError(f"mmap is True for copy-on-write or 'r' for read-only, not {mmap!r}")
    if mmap and (into is not None or dtype is not None):
        raise ValueError(f"mmap={mmap!r} reads nothing, so it cannot go with into= or dtype=")
    if into is None:
        loader = _loader(keys, mmap, framework, dtype, known)
        return objects.apply(loader, file, "load", needs_file=bool(mmap))
    apply = partial(objects.apply, file=file, operation="load")
    return _restore(apply, into, strict, keys, framework, dtype, known)


def loads(
    data: Any,
    *,
    keys: Iterable[Any] | None = None,
    into: Any = None,
    strict: bool = True,
    dtype: Any = None,
    framework: Framework = None,
    classes: Classes = None,
) -> Any:
    """Load from bytes or any other contiguous buffer. The result shares no memory with it."""
    apply, known = partial(objects.apply_to_buffer, data=data), by_name(classes)
    if into is None:
        return apply(_loader(keys, False, framework, dtype, known))
    return _restore(apply, into, strict, keys, framework, dtype, known)


def verify(file: Path | Readable, *, storage_options: StorageOptions = None) -> None:
    """Check a file as ``load`` would, without keeping its tensors. Raises FormatError on damage.

    Of a path it checks every object in the file; of a file object, the next one. Of a sharded
    dataset it checks every shard.
    """
    file = pending.after(located(file, storage_options))
    if objects.apply(_verify, file, "verify", which="every"):
        from .dataset import damage_to_shards

        for error in damage_to_shards(file):
            raise error


def _verify(contents: Contents) -> bool:
    contents.table.verify(None)
    contents.verify_rest()
    return contents.is_manifest


def _file_mapper() -> Callable[[Source], Tensor]:
    """It maps a file once, however many sources lie in it."""
    from .._sharing.files import map_file

    mappings: dict[Any, Tensor] = {}

    def map_source(source: Source) -> Tensor:
        if source.data not in mappings:
            path = None
            with suppress(TypeError):
                path = str(source.address())
            mappings[source.data] = map_file(source.data.fileno(), path)
        return mappings[source.data]

    return map_source


def _mapped(table: Table, numbers: list[int] | None, *, readonly: bool = False) -> list[Tensor]:
    tensors: list[Any] = table.map(numbers, _file_mapper() if readonly else None)
    missing = [at for at, t in enumerate(tensors) if t is None]
    if missing:
        copies = _mapped_copies(table, [numbers[at] for at in missing] if numbers else missing)
        for at, copy in zip(missing, copies, strict=True):
            tensors[at] = broadcast_to(copy, copy.shape) if readonly else copy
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
    with suppress(OSError):
        fcntl.fcntl(spool.source().data, _F_GET_SEALS)  # which only files in memory have
        raise ValueError(f"{problem} that is in memory. {ways_out}")
    try:
        tl.write(infos, spool, Options())
    except OSError as error:
        if error.filename:  # which is the source's
            raise
        raise OSError(error.errno, f"{problem}: {error.strerror}. {ways_out}") from None
    return _mapped(tl.TlContents(spool.source()).table, None)


def _loader(
    keys: Iterable[Any] | None,
    mmap: bool | str,
    framework: Framework,
    dtype: Any,
    classes: dict[str, Any],
) -> objects.Action:
    wanted, convert = _listed(keys), converter(framework)
    cast = None if dtype is None else floating_dtype(dtype)

    def load_object(contents: Contents) -> Any:
        contents.refuse_manifest()
        nodes, numbers = (None, None) if wanted is None else _select(contents, wanted, classes)
        if cast is not None:
            tensors = _cast(contents, numbers, cast)
        elif mmap:  # PyTorch has no read-only tensors, so it would be given copies of them
            readonly = mmap == "r" and framework != "torch"
            tensors = _mapped(contents.table, numbers, readonly=readonly)
        else:
            tensors = contents.table.read(numbers)
        leaves = _converted(contents, numbers, tensors, framework) if convert else tensors
        if nodes is None or numbers is None:
            tree = contents.build(contents.root, leaves)
        else:
            tree = _picked(contents, nodes, dict(zip(numbers, leaves, strict=True)))
        return with_objects(tree, classes, framework) if contents.may_have_objects() else tree

    return load_object


def _converted(
    contents: Contents, numbers: list[int] | None, tensors: list[Tensor], framework: Framework
) -> list[Any]:
    """A Ragged is made of ours, and JAX would copy its tensors or refuse them."""
    convert: Any = converter(framework)
    if framework != "jax" or not contents.may_have_objects():
        return list(map(convert, tensors))
    kept = set(map(contents.number_of, only_in_ragged(contents.tree())))
    pairs = zip(numbers or range(len(tensors)), tensors, strict=True)
    return [t if number in kept else convert(t) for number, t in pairs]


def _listed(keys: Iterable[Any] | None) -> list[Any] | None:
    if isinstance(keys, (str, bytes)):
        raise TypeError(f"keys takes a list of keys, such as [{keys!r}]")
    return None if keys is None else list(keys)


def _select(
    contents: Contents, keys: list[Any], classes: dict[str, Any]
) -> tuple[dict[Any, Node], list[int]]:
    return contents.select(keys, lambda stored: with_objects(stored, classes))


def _picked(contents: Contents, nodes: dict[Any, Node], leaves: Any) -> dict[Any, Any]:
    picked = {key: contents.build(node, leaves) for key, node in nodes.items()}
    if trees.METADATA not in picked:
        return picked
    metadata = picked.pop(trees.METADATA)
    return state_dict(picked, metadata)


def _cast(contents: Contents, numbers: list[int] | None, dtype: Any) -> list[Tensor]:
    table, floating = contents.table, set(map(contents.number_of, to_cast(contents.tree())))
    infos = list(table) if numbers is None else [table[number] for number in numbers]
    tensors = [empty(i.shape, dtype if i.number in floating else i.dtype) for i in infos]
    table.read_into(numbers, tensors)
    return tensors


def _restore(
    apply: Callable[[objects.Action], Any],
    into: Any,
    strict: bool,
    keys: Iterable[Any] | None,
    framework: Framework,
    dtype: Any,
    classes: dict[str, Any],
) -> Any:
    # These take longer to import than a plain load of many megabytes.
    from .restoring.matching import Restorer
    from .restoring.targets import Targets

    wanted, targets = _listed(keys), Targets(framework, dtype)
    if wanted is not None and isinstance(into, dict):
        into = {key: value for key, value in into.items() if key in wanted}

    def restore_object(contents: Contents) -> Any:
        contents.refuse_manifest()
        targets.contents = contents
        if wanted is None:
            stored = contents.tree()
        else:
            stored = _picked(contents, _select(contents, wanted, classes)[0], list(contents.table))
        rebuilder = Rebuilder(classes, framework, all_known=True)
        return Restorer(targets, rebuilder, strict=strict).restore(stored, into)

    try:
        return apply(restore_object)
    except BaseException as error:
        if targets.has_begun and isinstance(error, FormatError):
            raise FormatError(f"{error}. {_OVERWRITTEN}") from None
        if targets.has_begun:
            error.add_note(_OVERWRITTEN)
        raise
