"""Reads the arrays in a pickle: NumPy's, JAX's and tensorlib's own."""

from typing import Any

from ... import _core
from ..._core import FormatError, Table, TensorInfo
from ..records import Record
from ..slices import contiguous_strides
from ..sources import Cursor, Parsed
from ..trees import Unsupported
from . import numpy_dtypes
from .pickles import Unpickler, malformed

LONGEST_NAME = 200


class NumpyUnpickler(Unpickler):
    """An array of numbers becomes a TensorInfo, and one of strings or objects nested lists."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor)
        self._parsed: dict[int, TensorInfo] = {}  # by the id of the bytes
        self._scalars: set[TensorInfo] = set()

    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if function := _numpy_name(name):
            return self._numpy_call(function, arguments)
        match name, arguments:
            case "jax._src.array._reconstruct_array", (_, _, state, _):
                return self._from_state(state)
            case "tensorlib._from_pickle", (int(code), tuple(shape), data):
                return self._numbers(data, _own_dtype(code), shape, "C")
        return super().known_call(name, arguments)

    def with_state(self, target: Any, state: Any) -> Any:
        """A NumPy array is made empty, and gets its elements as its state."""
        name = target.type_name if isinstance(target, Record) else ""
        if _numpy_name(name) == "_reconstruct":
            return self._from_state(state)
        if name.endswith("joblib.numpy_pickle.NumpyArrayWrapper"):
            raise FormatError("it is from joblib.dump, which puts raw arrays inside the pickle")
        return super().with_state(target, state)

    def as_key(self, value: Any) -> Any:
        is_scalar = isinstance(value, TensorInfo) and value in self._scalars
        return Table([value]).read(None)[0].item() if is_scalar else value

    def _from_state(self, state: Any) -> Any:
        match state:
            case (*_, tuple(shape), dtype, _, list(elements)):
                return self._objects(elements, dtype, shape)
            case (*_, tuple(shape), dtype, is_fortran, data):
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
        raise malformed("a NumPy array has an impossible state")

    def _numpy_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        match name, arguments:
            case "_frombuffer", (data, dtype, tuple(shape), "C" | "F" as order):
                return self._array(data, dtype, shape, order)
            case "_frombuffer", (data, dtype, tuple(shape), "K", tuple(axes)):
                return self._transposed(data, dtype, shape, axes)
            case "_frombuffer", _:
                return Unsupported("a kind of pickled NumPy array")
            case "scalar", (dtype, data):
                descr = _descr(dtype)
                if descr[1:2] in ("U", "S"):
                    return self._string_scalar(descr, self._raw(data))
                return self._array(data, dtype, (), "")
        return NotImplemented

    def _string_scalar(self, descr: str, data: bytes) -> str | bytes:
        self.spend(len(data))
        if descr[1] == "S":
            return data.rstrip(b"\0")
        encoding = "utf-32-be" if descr[0] == ">" else "utf-32-le"
        return data.decode(encoding, "surrogatepass").rstrip("\0")

    def _objects(self, elements: list[Any], named: Any, shape: tuple[Any, ...]) -> Any:
        """They are in C order, whatever the array's was. So are those of a StringDType."""
        is_text = getattr(named, "type_name", "").endswith("._convert_to_stringdtype_kwargs")
        if not is_text and not numpy_dtypes.has_objects(_descr(named)):
            return Unsupported("a structured dtype with objects")
        if len(elements) != numpy_dtypes.element_count(shape):
            raise malformed("a NumPy array has more or fewer objects than its shape takes")
        self.spend(numpy_dtypes.object_count(shape))
        self.simplify("the type of a NumPy array")
        return numpy_dtypes.nested(elements, shape)

    def _array(self, data: Any, named: Any, shape: tuple[Any, ...], order: str) -> Any:
        """``order`` is "C" or "F", or empty for a scalar."""
        descr = _descr(named)
        self.simplify(f"the type of a NumPy {'array' if order else 'scalar'}")
        if numpy_dtypes.is_string(descr):
            data = self._raw(data)
            self.spend(len(data) + numpy_dtypes.object_count(shape))
            return numpy_dtypes.strings(data, descr, shape, order)
        dtype, is_swapped = numpy_dtypes.dtype_of(descr)
        return self._numbers(data, dtype, shape, order, is_swapped)

    def _numbers(
        self, data: Any, dtype: Any, shape: tuple[Any, ...], order: str, is_swapped: bool = False
    ) -> TensorInfo | Unsupported:
        if isinstance(dtype, Unsupported):
            return dtype
        data = self._raw(data)
        if id(data) not in self._parsed:  # bytes that many arrays refer to count as stored once
            self._parsed[id(data)] = TensorInfo(Parsed(data), 0, "uint8", (len(data),))
        strides = numpy_dtypes.fortran_strides(shape) if order == "F" else None
        array = self._parsed[id(data)].view(0, dtype, shape, strides, is_swapped)
        if array.nbytes != len(data):
            raise malformed("a NumPy value has more bytes than its shape takes")
        if not order:
            self._scalars.add(array)
        return array

    def _transposed(
        self, data: Any, named: Any, shape: tuple[Any, ...], axes: tuple[Any, ...]
    ) -> Any:
        numpy_dtypes.element_count(shape)
        if len(axes) != len(shape) or {a for a in axes if type(a) is int} != set(range(len(shape))):
            raise malformed("a NumPy array has an impossible order of axes")
        array = self._array(data, named, shape, "C")
        if isinstance(array, TensorInfo):
            strides = contiguous_strides(shape)
            layout = [shape[axis] for axis in axes], [strides[axis] for axis in axes]
            return array.view(0, array.dtype, *layout, array.swapped)
        if isinstance(array, Unsupported):
            return array
        self.spend(numpy_dtypes.object_count([shape[axis] for axis in axes]))
        return numpy_dtypes.strings(self._raw(data), _descr(named), shape, axes)

    def _raw(self, data: Any) -> bytes:
        if type(data) is str:  # from Python 2, and by chance valid UTF-8
            self.spend(len(data))
            return data.encode()
        if type(data) is not bytes:
            raise malformed("a NumPy value has no bytes")
        return data


def last_name(name: str) -> str:
    return name.rpartition(".")[2][:LONGEST_NAME]


def _numpy_name(name: str) -> str | None:
    return last_name(name) if name.startswith(("numpy.core.", "numpy._core.")) else None


def _own_dtype(code: int) -> Any:
    try:
        return _core._from_pickle(code, (0,), b"").dtype
    except (TypeError, ValueError, OverflowError):
        return Unsupported("a dtype of a newer tensorlib")


def _descr(dtype: Any) -> str:
    """A pickled dtype as np.dtype would take it."""
    match dtype:
        case {"__args__": (kind, *_), "__state__": (_, "<" | ">" | "|" | "=" as order, *_)}:
            # Those of ml_dtypes go by their class.
            name = last_name(kind.type_name) if isinstance(kind, Record) else kind
            if type(name) is str:
                return f"{order}{name[:LONGEST_NAME]}"
    raise malformed("a NumPy value has an impossible dtype")
