"""Background saves for Lightning: ``Trainer(plugins=[tensorlib.lightning.CheckpointIO()])``."""

import os
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from lightning.fabric import plugins

from .checkpoints.background import Saving, check_options, start
from .checkpoints.folders import folder_at
from .io.files import remove
from .io.loading import load
from .io.rebuilding import Rebuilder
from .io.reducing import listed
from .io.remote.urls import Url, located


class CheckpointIO(plugins.CheckpointIO):  # type: ignore[misc]
    """Saves durably in the background, and loads verified and with no code run.

    It takes ``save``'s options. A ``.ckpt`` file has PyTorch's format, so ``load_from_checkpoint``
    reads it. An old checkpoint is removed only once the new one is complete. If a save fails, the
    next call raises its error.
    """

    def __init__(self, **options: Any) -> None:
        check_options(options)
        self._options: dict[str, Any] = options | {"classes": listed(options.get("classes"))}
        self._saving: Saving | None = None
        self._to_remove: list[Any] = []
        if twin := sys.modules.get("lightning_fabric.plugins"):  # what pytorch_lightning checks for
            twin.CheckpointIO.register(CheckpointIO)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_saving": None, "_to_remove": []}

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        self.wait()
        file = self._located(path, storage_options)
        folder = folder_at(file.beside("") if isinstance(file, Url) else os.path.dirname(file))
        folder.create()
        is_tl = str(file).endswith(".tl") or any(
            map(self._options.get, ("compression", "metadata"))
        )
        options = folder.options | {"format": "tl" if is_tl else "pt"} | self._options
        self._saving = start(checkpoint, file, options, self._remove_old)
        if not _may_run_on(sys._getframe()):
            self.wait()

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Its tensors are on the CPU, from where Lightning moves them."""
        self.wait()
        classes = [c for c in self._options["classes"] if not isinstance(c, str)]
        checkpoint = load(self._located(path), framework="torch", classes=classes)
        result: dict[str, Any] = Rebuilder({}, "torch", all_known=True).rebuild(checkpoint)
        return result

    def remove_checkpoint(self, path: Any) -> None:
        self._to_remove.append(self._located(path))
        if self._saving is None or self._saving.done():
            self.wait()

    def teardown(self) -> None:
        self.wait()

    def wait(self) -> None:
        """Returns once the last save is complete, or raises its error."""
        if (saving := self._saving) is not None and saving.is_ours:
            error = saving.exception()
            self._saving = None
            if error:
                self._to_remove.clear()  # they are all that is left
                raise error
        self._remove_old()

    def _located(self, path: Any, storage_options: Any = None) -> Any:
        options = storage_options or self._options.get("storage_options")
        file = located(os.fspath(path), options if "://" in os.fspath(path) else None)
        return file if isinstance(file, Url) else os.path.abspath(file)

    def _remove_old(self) -> None:
        while self._to_remove:
            with suppress(FileNotFoundError):
                remove(self._to_remove.pop())


def _may_run_on(frame: FrameType | None) -> bool:
    """Whether the caller can do without the file for now. Lightning does not say who that is.

    Only ModelCheckpoint can, and not if it is about to link to the file, to upload it, or to look
    whether its name is taken.
    """
    while frame and not (
        frame.f_code.co_name == "_save_checkpoint"
        and str(frame.f_globals.get("__name__")).endswith("callbacks.model_checkpoint")
    ):
        frame = frame.f_back
    if frame is None:
        return False
    callback, trainer = frame.f_locals["self"], frame.f_locals["trainer"]
    if callback.save_last == "link" or any(
        getattr(log, "_log_model", 0) for log in trainer.loggers
    ):
        return False
    name = callback.filename or "{step}"
    is_by_epoch = callback.every_n_epochs and repr(trainer.val_check_interval) == "1.0"
    return bool(
        callback.save_top_k in (0, 1) or "{step" in name or ("{epoch" in name and is_by_epoch)
    )
