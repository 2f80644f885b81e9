"""Checkpoints: a folder of numbered saves."""

import errno
import operator
import re
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self

from .._core import FormatError
from ..io import formats, pending
from ..io.files import Path, as_path, name_of, remove
from ..io.loading import load
from ..io.reducing import listed
from ..io.remote.urls import Url, located
from .background import Saving, check_options, start
from .folders import folder_at


class Checkpoints:
    """Saves a run's state in the background, as ``step-00000100.tl`` and so on in a folder or URL.

    ``keep`` is how many stay. An older one is removed only once the new one is durable. The other
    options are ``save``'s. If a save fails, the next call raises its error.
    """

    def __init__(self, folder: Path, *, keep: int | None = None, **options: Any) -> None:
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"keep is None or at least 1, not {keep}")
        check_options(options)
        if options.get("max_shard_size") is not None:
            raise ValueError("a checkpoint is one file, so it takes no max_shard_size")
        place = located(folder, options.pop("storage_options", None))
        if not isinstance(place, Url) and (place := as_path(place)) is None:
            raise TypeError(f"Checkpoints takes a folder's path or URL, not {name_of(folder)}")
        self._folder = folder_at(place)
        options = self._folder.options | options
        self._keep, self._options = keep, options | {"classes": listed(options.get("classes"))}
        self._suffix = formats.for_writing(None, options.get("format")).name
        self._saving: Saving | None = None
        self._is_closed = False

    @property
    def steps(self) -> list[int]:
        """Those that are saved, in ascending order. It waits for a save that is under way."""
        return sorted(self._settled_files())

    @property
    def latest(self) -> int | None:
        """The highest of those, or None."""
        return max(self.steps, default=None)

    def save(self, step: int, obj: Any) -> Future[None]:
        """Returns once ``obj`` has been copied in memory. A step that exists is replaced."""
        if self._is_closed:
            raise ValueError("these checkpoints are closed")
        if (step := operator.index(step)) < 0:
            raise ValueError(f"a step is 0 or more, not {step}")
        self.wait()
        self._folder.create()
        file = self._folder.file(self._name(step))
        self._saving = start(obj, file, self._options, lambda: self._remove_before(step))
        return self._saving

    def restore(self, step: int | None = None, *, into: Any = None, **options: Any) -> Any:
        """Load a step, by default the latest. It takes ``load``'s options."""
        files = self._settled_files()
        steps = sorted(files)
        if step is None and steps:
            step = steps[-1]
        if step is None or (step := operator.index(step)) not in steps:
            problem = f"No checkpoint of step {step}, but of {steps}" if steps else "No checkpoints"
            raise FileNotFoundError(errno.ENOENT, problem, name_of(self._folder.place))
        options.setdefault("classes", [c for c in self._options["classes"] if type(c) is not str])
        try:
            file = self._folder.file(files[step])
            return load(file, into=into, **options)
        except FormatError as error:
            before = max((other for other in steps if other < step), default=None)
            advice = f"The one before it is step {before}: restore({before}) loads that"
            raise FormatError(
                f"{error}. {'There is no earlier step' if before is None else advice}"
            ) from None

    def wait(self) -> None:
        """Returns once the last save is complete, or raises its error."""
        if (saving := self._saving) is not None and saving.is_ours:
            error = saving.exception()
            self._saving = None
            if error:
                raise error

    def close(self) -> None:
        """The same, and refuses any further save."""
        self._is_closed = True
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorlib.Checkpoints in {name_of(self._folder.place)!r}>"

    def _name(self, step: int) -> str:
        return f"step-{step:08d}.{self._suffix}"

    def _settled_files(self) -> dict[int, str]:
        self.wait()
        pending.after(self._folder.place)
        return self._files()

    def _files(self) -> dict[int, str]:
        """By step. Those of another format count too, or a change of format would restart a run."""
        files = {}
        for name in sorted(self._folder.names(), key=lambda name: name.endswith(self._suffix)):
            match = re.fullmatch(r"step-([0-9]{8}|[1-9][0-9]{8,})\.(\w+)", name)
            if match and match[2] in formats.NAMES:
                files[int(match[1])] = name
        return files

    def _remove_before(self, saved: int) -> None:
        """Higher steps, which the run has gone back from, stay and do not count."""
        if self._keep is not None:
            for step in sorted(step for step in self._files() if step <= saved)[: -self._keep]:
                with suppress(FileNotFoundError):
                    remove(self._folder.file(self._name(step)))
