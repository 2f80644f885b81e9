"""Lets our functions take the keywords of NumPy's ufuncs, and pyarrow take tensors."""

from typing import Any

import numpy as np

from .. import _core
from .._core import Tensor
from .bridge import require_math


def with_numpys_keywords(ufunc: np.ufunc, /, *inputs: Any, **options: Any) -> Any:
    if options.get("dtype") is not None:
        options["dtype"] = _core.dtype(options["dtype"])
    for x in inputs[: ufunc.nin]:
        require_math(x)
    operands, outs = _core.plain(inputs[: ufunc.nin]), inputs[ufunc.nin :]
    if options.get("where", True) is not True or len(inputs) + ("out" in options) > ufunc.nargs:
        _core.plain((*outs, options.get("out")))  # refuses a masked one
        options["where"] = _core.plain(options.get("where", True))
        return _core.call_ufunc(ufunc, *operands, *outs, **options)
    out = options.pop("out", outs[0] if outs else None)
    options.pop("where", None)
    result = _core.call_ufunc(ufunc, *operands, **options)
    if options.get("casting") == "unsafe" and isinstance(out, Tensor | np.ndarray):
        result = result.astype(out.dtype)
    return result if out is None else _core.deliver(ufunc.__name__, _core.operand(result), out)


def arrow_array(self: Tensor, /, type: Any = None) -> Any:
    return __import__("pyarrow").array(self.numpy(), type)
