"""tensorlib verify."""

from .._core import FormatError, TensorInfo
from .._threads import batched
from ..io import objects
from ..io.contents import Contents
from ..io.dataset import damage_to_shards
from .terminal import complain, progress_bar, say

_VERIFY_STEP = 64 << 20


def verify(path: str) -> int:
    problems: list[str] = []
    fatal: list[object] = []

    def check(contents: Contents) -> bool:
        problems.extend(_damage(contents))
        return contents.is_manifest

    try:
        if objects.apply(check, path, "verify", which="every"):
            fatal.extend(damage_to_shards(path))
    except (OSError, ValueError, MemoryError) as error:
        fatal.append(error)
    for problem in [*(f"{path}: {problem}" for problem in problems), *fatal]:
        complain(problem)
    if problems or fatal:
        return 1
    say(f"{path}: ok")
    return 0


def _damage(contents: Contents) -> list[str]:
    """One message for each damaged tensor."""
    table = contents.table
    errors: list[FormatError] = []
    with progress_bar(sum(info.nbytes for info in table)) as progress:
        for batch in batched(((info, info.nbytes) for info in table), _VERIFY_STEP):
            if len(batch) == 1 or _error_in(batch):
                errors += filter(None, (_error_in([info]) for info in batch))
            progress.update(sum(info.nbytes for info in batch))
    contents.verify_rest()
    return [str(contents.explain(error)) for error in errors]


def _error_in(batch: list[TensorInfo]) -> FormatError | None:
    try:
        batch[0].table.verify([info.number for info in batch])
    except FormatError as error:
        return error.with_traceback(None)
    return None
