"""A loader's state, as a dict of plain values, and the checks before one is taken up."""

from collections.abc import Collection, Mapping
from typing import Any

from .members import Checksum, Member
from .order import Pool
from .sampler import Place, Settings

_VERSION = 1  # of the order that the numbers stand for
_TYPES: dict[str, Any] = dict.fromkeys([*Settings._fields, "version", "epoch", "position"], int) | {
    "shuffle": bool | str,
    "pool": list | tuple,
    "arrays": list | tuple,
    "sums": list | tuple,
}


def state_of(settings: Settings, place: Place, members: list[Member]) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "epoch": place.epoch,
        "position": place.position,
        "pool": list(place.pool or Pool(0, 0, 0, 0)),
        **settings._asdict(),
        "arrays": [member.description() for member in members],
        "sums": list(map(_sums_if_readable, members)),
    }


def _sums_if_readable(member: Member) -> list[float]:
    """A run needs its place most when its files have failed, or an error has closed them."""
    try:
        return [checksum.value for checksum in member.checksums()]
    except Exception:
        return []


def resumed(
    state: Mapping[str, Any], settings: Settings, defaults: Collection[str]
) -> tuple[Settings, Place]:
    """``defaults`` names the settings that the caller left open. They are taken from the state."""
    _check_types(state)
    changes = {name: state[name] for name in defaults}
    for name, value in settings._asdict().items():
        if name not in (*defaults, "batch_size", "world_size") and state[name] != value:
            raise _other(f"{name}={state[name]!r}, but this loader has {name}={value!r}")
    size, ranks = state["batch_size"], state["world_size"]
    if size != settings.batch_size and size * ranks != settings.batch_size * settings.world_size:
        raise _other(
            f"batch_size={size} on {ranks} ranks, but this loader has "
            f"batch_size={settings.batch_size} on {settings.world_size}. "
            "It may change only so that the ranks together take as many rows as before"
        )
    pool = Pool(*state["pool"]) if any(state["pool"]) else None
    place = Place(state["epoch"], state["position"], pool)
    is_sound = place.position <= settings.rows and all(
        name == "seed" or bool(value) == bool(getattr(settings, name))
        for name, value in changes.items()
    )
    if pool:
        is_sound &= pool.start <= place.position < pool.stop <= settings.rows
        is_sound &= min(pool.lanes, pool.batch_size, settings.buffer_size) > 0
    if not is_sound:
        raise ValueError("load_state_dict: the state is damaged: its numbers do not fit together")
    return settings._replace(**changes), place


def check_data(state: Mapping[str, Any], members: list[Member]) -> None:
    arrays = [member.description() for member in members]
    if sorted(state["arrays"], key=str) != sorted(arrays):
        raise _other(f"the arrays {state['arrays']}, but this loader has {arrays}")
    saved = dict(zip(state["arrays"], state["sums"], strict=True))
    for member, description in zip(members, arrays, strict=True):
        if not all(map(_matches, saved[description], member.checksums())):
            raise _other(
                f"other values in {member.path}. Are its files the same, and in the same order? "
                "If it was changed on purpose, pass strict=False"
            )


def _matches(saved: float, checksum: Checksum) -> bool:
    return isinstance(saved, int | float) and abs(saved - checksum.value) <= checksum.tolerance


def _check_types(state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a dict, not {type(state).__name__}")
    if state.get("version", _VERSION) != _VERSION and "position" in state:
        raise ValueError("load_state_dict: the state is from a newer version of tensorlib")
    for name, kind in _TYPES.items():
        value = state.get(name)
        is_sound = isinstance(value, kind) and not (kind is int and value < 0)
        if is_sound and name == "pool":
            is_sound = [type(n) is int and n >= 0 for n in state[name]] == [True] * 4
        if is_sound and name == "sums":
            is_sound = len(state[name]) == len(state["arrays"])
            is_sound &= all(isinstance(sums, list | tuple) for sums in state[name])
        if not is_sound:
            raise ValueError(
                f"load_state_dict: this is no state of batches(): it has {name}={value!r}"
            )


def _other(what: str) -> ValueError:
    return ValueError(f"load_state_dict: the state is from a loader with {what}")
