"""Checks the Record that a file has for a Ragged, while its two tensors are still in the file."""

from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._core import FormatError, Tensor, TensorInfo
from .._ragged.container import MOST_AXES, check_ends
from . import trees
from .records import Record
from .reducing import is_ragged_record
from .slices import read_elements

_OFFSETS_AT_ONCE = 1 << 20


def damage(fault: object, path: list[Any] | None = None) -> FormatError:
    place = f"the Ragged at {trees.path_text(path)}" if path else "a Ragged"
    return FormatError(f"{place} is damaged: {fault}")


def fault_of(record: Record) -> str | None:
    """Of its fields, which may be tensors of any library, or in a file. It reads none."""
    if record.keys() != {"values", "offsets"} or not all(
        hasattr(field, "shape") for field in record.values()
    ):
        return "its fields are not the two tensors values and offsets"
    if not 1 <= len(record["values"].shape) <= MOST_AXES:
        return f"its values have {len(record['values'].shape)} axes"
    offsets = record["offsets"]
    if _core.dtype(offsets.dtype) != "int64" or len(offsets.shape) != 1 or not offsets.shape[0]:
        return "its offsets are not a vector of at least one int64"
    return None


def stands_for_ragged(node: Any) -> bool:
    """Not if it comes from a pickle, and its tensors are Records themselves."""
    return is_ragged_record(node) and (node._reduction is None or not fault_of(node))


def _parts_of(offsets: TensorInfo) -> Iterator[tuple[int, Tensor]]:
    """Each with the number of its first row. It starts with the last offset of the part before."""
    for first in range(0, max(offsets.shape[0] - 1, 1), _OFFSETS_AT_ONCE):
        yield (
            first,
            read_elements(offsets, first, min(offsets.shape[0] - first, _OFFSETS_AT_ONCE + 1)),
        )


def check_tree(tree: Any, row_of: Callable[[TensorInfo], TensorInfo]) -> None:
    """Checks every Ragged, in bounded memory. ``row_of`` gives a leaf's row in its table."""
    sound = set()  # a file may use the same long offsets many times
    for path, node, _ in trees.walk(tree):
        if not stands_for_ragged(node):
            continue
        if fault := fault_of(node):
            raise damage(fault, path)
        offsets, total = row_of(node["offsets"]), node["values"].shape[0]
        if (offsets.number, total) not in sound:
            _check_offsets(offsets, total, path)
            sound.add((offsets.number, total))


def _check_offsets(offsets: TensorInfo, total: int, path: list[Any]) -> None:
    try:
        for first, part in _parts_of(offsets):
            _core.check_offsets(part, total, first)
        check_ends(int(read_elements(offsets, 0, 1)[0]), int(part[-1]), total)
    except FormatError:
        return  # a wrong checksum, which whoever reads the tensors reports with all the others
    except ValueError as error:
        raise damage(error, path) from None
