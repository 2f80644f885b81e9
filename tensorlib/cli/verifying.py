"""tensorlib verify."""

from .._core import FormatError
from .._threads import batched
from ..io import objects
from ..io.contents import Contents, entries_of, explain_all, is_manifest
from ..io.dataset import damage_to_shards
from ..io.entries import Entry
from .terminal import complain, progress_bar, say

_VERIFY_STEP = 64 << 20


def verify(path: str) -> int:
    problems: list[str] = []
    fatal: list[object] = []

    def check(contents: Contents) -> bool:
        problems.extend(_damage(contents))
        return is_manifest(contents)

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
    entries = entries_of(contents)
    errors: list[FormatError] = []
    with progress_bar(sum(entry.stored_nbytes for entry in entries)) as progress:
        for batch in batched(((entry, entry.stored_nbytes) for entry in entries), _VERIFY_STEP):
            if len(batch) == 1 or _error_in(contents, batch):
                errors += filter(None, (_error_in(contents, [entry]) for entry in batch))
            progress.update(sum(entry.stored_nbytes for entry in batch))
    contents.verify_rest()
    contents.tree(entries)
    return explain_all(errors, contents)


def _error_in(contents: Contents, batch: list[Entry]) -> FormatError | None:
    try:
        contents.verify([entry.number for entry in batch])
    except FormatError as error:
        return error.with_traceback(None)
    return None
