"""save_async: a snapshot in the caller's time, and the save on a thread."""

import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from .. import _core
from .._core import Tensor
from ..io import formats, pending
from ..io.compression import Zstd
from ..io.files import Path, Writable, absolute, as_path, index_name, name_of
from ..io.reducing import Classes, Reducer, names_of
from ..io.remote.urls import Url, located
from ..io.saving import check_order, save

# A snapshot must leave this much memory to the program, or a tenth of its own size if that is more.
_SPARE_BYTES = 128 << 20


def save_async(obj: Any, file: Path | Writable, **options: Any) -> Future[None]:
    """Take a snapshot of ``obj``, and save that in the background. It takes ``save``'s options.

    The file gets the values that ``obj`` has now. A save that is still under way is waited for
    first. An error comes from the future, and is printed if nobody asks for it.
    """
    check_order(obj, file, "save_async")
    return start(obj, file, options)


def start(
    obj: Any, file: Any, options: dict[str, Any], afterwards: Callable[[], None] | None = None
) -> "Saving":
    """``afterwards`` is part of the save, and runs only if the rest has succeeded."""
    file = located(file, options.get("storage_options"))
    file = file if (path := as_path(file)) is None else absolute(path)
    reducer = _reducer_for(file, **options)
    options = options | {"classes": reducer.classes, "storage_options": None}
    if metadata := options.get("metadata"):
        options["metadata"] = dict(metadata)
    with pending.state.turn:
        if last := pending.state.job:
            last.finish()
        snapshot = _Snapshot()
        trees = [_core.normalize(obj, reducer, snapshot.take)]

        def write() -> None:
            with reducer:
                save(trees.pop(), file, **options)
            if afterwards:
                afterwards()

        future = Saving(name_of(file))
        job = pending.state.job = pending.Job(file, lambda: future.run(write))
        if not (snapshot.is_taken and _start_thread(job)):
            job.finish()
    return future


def check_options(options: dict[str, Any]) -> None:
    if unknown := options.keys() - (save.__kwdefaults__ or {}).keys():
        raise TypeError(f"save has no option {min(unknown)!r}")


def _reducer_for(file: Any, **options: Any) -> Reducer:
    """A wrong option is refused here, and not in the background."""
    check_options(options)
    compression, metadata = options.get("compression"), options.get("metadata")
    _core.Builder(metadata, False)
    name = file.name if isinstance(file, Url) else as_path(file)
    classes: Classes = options.get("classes")
    if options.get("max_shard_size") is not None or index_name(name or ""):
        return Reducer(names_of(classes), "shards")
    format = formats.for_writing(
        name, options.get("format"), needs_tl=bool(compression or metadata)
    )
    if format.name == "tl":
        Zstd.named(compression)
    return Reducer(names_of(classes), format.name)


class _Snapshot:
    is_taken = False

    def take(self, leaves: list[Any]) -> list[Any]:
        """Copies the tensors, if there is room. Those that are still in a file need no copy."""
        nbytes = sum(leaf.nbytes for leaf in leaves if type(leaf) is Tensor)
        missing = nbytes - _core.memory_stats()["cached"]
        if missing > 0 and missing + max(_SPARE_BYTES, nbytes // 10) > _core.available_memory():
            return leaves
        with suppress(MemoryError):
            leaves = [leaf.clone() if type(leaf) is Tensor else leaf for leaf in leaves]
            self.is_taken = True
        return leaves


def _start_thread(job: pending.Job) -> bool:
    """It is no daemon, so the interpreter waits for it. Once that is exiting, it would not."""

    def work() -> None:
        _core.set_background(True)
        try:
            job.finish()
        finally:
            _core.set_background(False)

    if not threading.main_thread().is_alive():
        return False
    try:
        threading.Thread(target=work, name="tensorlib save", daemon=False).start()
    except (RuntimeError, MemoryError):
        return False
    return True


class Saving(Future[None]):
    """An error that nobody has asked for is printed when this is dropped, or at exit."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._process = name, os.getpid()
        self._report: weakref.finalize[..., Saving] | None = None
        self.set_running_or_notify_cancel()

    @property
    def is_ours(self) -> bool:
        """False in a forked child."""
        return os.getpid() == self._process

    def run(self, write: Callable[[], None]) -> Callable[[], None]:
        """Returns the call that settles the future, and so runs its callbacks."""
        try:
            write()
        except BaseException as error:
            error.add_note(f"It came from the background save of {self._name}.")
            if not isinstance(error, Exception):  # Ctrl-C, if the save runs in the foreground
                self.set_exception(RuntimeError(f"the save of {self._name} was interrupted"))
                raise
            text = "".join(traceback.format_exception(error))
            self._report = weakref.finalize(self, _report, text, self._process)
            return partial(self.set_exception, _without_frames(error))
        return partial(self.set_result, None)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.is_ours:
            raise RuntimeError("a forked child cannot wait for its parent's save")
        error = super().exception(timeout)
        if self._report:
            self._report.detach()
        return error

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()


def _without_frames(error: BaseException) -> BaseException:
    """They would keep the snapshot, and the future too."""
    cause: BaseException | None = error
    while cause is not None:
        cause = cause.with_traceback(None).__context__
    return error


def _report(text: str, process: int) -> None:
    if os.getpid() == process:
        print(f"tensorlib: a background save failed\n{text}", end="", file=sys.stderr)
