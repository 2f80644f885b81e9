"""Checks a saved state against a PyTorch optimizer, which has none of its own until it has run."""

from collections.abc import Iterator
from typing import Any

from ..._core import TensorInfo

Problem = tuple[tuple[Any, ...], str]  # a path within the state, and what is wrong there

# Schedulers add these to an optimizer's groups.
_ADDED = {"initial_lr", "max_lr", "min_lr", "max_momentum", "base_momentum", "swa_lr"}


def with_own_keys(stored: Any) -> dict[Any, Any] | None:
    """None if it is no optimizer's state. DCP makes text of the parameters' numbers."""
    try:
        numbers = {str(n): n for group in stored["param_groups"] for n in group["params"]}
        state = {numbers.get(str(n), n): dict(s) for n, s in stored.get("state", {}).items()}
    except (TypeError, LookupError, AttributeError, ValueError):
        return None
    return {**stored, "state": state}


def problems(stored: dict[Any, Any], optimizer: Any, *, strict: bool) -> Iterator[Problem]:
    saved, groups = stored["param_groups"], optimizer.param_groups
    sizes, own = ([len(group["params"]) for group in side] for side in (saved, groups))
    if sizes != own:
        yield (), f"has groups of {sizes} parameters in the file, but {own} in into="
        return
    numbers, parameters = ([p for g in side for p in g["params"]] for side in (saved, groups))
    for number in stored["state"].keys() - set(numbers):
        yield ("state", number), "belongs to no parameter of its groups"
    # Another release of PyTorch has more options or fewer, and another optimizer both.
    lacking = optimizer.defaults.keys() - saved[0].keys()
    foreign = saved[0].keys() - groups[0].keys() - _ADDED - {"param_names"}
    if strict and lacking and foreign:
        kind = type(optimizer).__name__
        yield (), f"has {min(map(repr, foreign))} and no {min(lacking)!r}, so it is no {kind}'s"
    if not type(optimizer).__module__.startswith("torch.optim") or "line_search_fn" in groups[0]:
        return  # their state, as that of L-BFGS, may have any shape
    for number, parameter in zip(numbers, parameters, strict=True):
        is_lazy = hasattr(parameter, "materialize")  # it has no shape yet
        state = {} if is_lazy or optimizer.state.get(parameter) else stored["state"].get(number, {})
        for name, info in state.items():
            if isinstance(info, TensorInfo) and not _fits(info.shape, tuple(parameter.shape)):
                shapes = f"{info.shape} in the file, but its parameter has {tuple(parameter.shape)}"
                yield ("state", number, name), f"has shape {shapes}"


def _fits(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """A step count has no axes, and a factored moment has some of length 1."""
    if len(shape) != len(whole):
        return shape in ((), (1,))
    return all(n in (1, m) for n, m in zip(shape, whole, strict=True))
