"""Makes a Ragged, a LazyRagged or a Packed again from its Record."""

from typing import Any

from .. import _core
from .._core import TensorInfo
from .._ragged.container import Ragged
from .._ragged.packing import Packed
from .frameworks import Framework, convert_ragged
from .lazy import LazyTensor
from .lazy_ragged import LazyRagged
from .ragged_checks import damage, fault_of, stands_for_ragged
from .records import Record
from .reducing import is_ragged_record


def rebuild(record: Record, framework: Framework, checked: dict[Any, Any]) -> Any:
    """A Ragged, a LazyRagged or a Packed. ``checked`` lasts for as long as the Record's tree."""
    if not is_ragged_record(record):
        return Packed._make(record.values()) if tuple(record) == Packed._fields else record
    if not stands_for_ragged(record):
        return record
    if fault := fault_of(record):
        raise damage(fault)
    values, offsets = record["values"], record["offsets"]
    if isinstance(values, TensorInfo):
        return record
    if isinstance(values, LazyTensor):
        return LazyRagged(values, offsets)
    key = id(offsets), values.shape[0]  # a file may use the same long offsets many times
    if key not in checked:
        try:
            checked[key] = Ragged._stored(values, offsets)._offsets
        except ValueError as error:
            raise damage(error) from None
    return convert_ragged(Ragged._of(_core.asarray(values)[...], checked[key]), framework)
