"""Background saves for Lightning: ``Trainer(plugins=[tensorlib.lightning.CheckpointIO()])``."""

import os
import sys
from contextlib import suppress
from typing import Any

from lightning.fabric import plugins

from .checkpoints.background import Saving, start
from .checkpoints.folders import folder_at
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
        self._options: dict[str, Any] = options | {"classes": listed(options.get("classes"))}
        self._saving: Saving | None = None
        self._to_remove: list[Any] = []
        self._is_torn_down = False
        self._final_step: int | None = None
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
        is_tl = str(file).endswith(".tl") or self._options.keys() & {"compression", "metadata"}
        options = folder.options | {"format": "tl" if is_tl else "pt"} | self._options
        self._saving = start(checkpoint, file, options, self._remove_old)
        if not self._is_training(checkpoint.get("global_step")):
            self.wait()

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Its tensors are on the CPU, from where Lightning moves them."""
        self.wait()
        classes = [c for c in self._options["classes"] if not isinstance(c, str)]
        rebuilder = Rebuilder({}, "torch")
        rebuilder.known.add("")  # all of them, which a PyTorch file would give as Records
        checkpoint = load(self._located(path), framework="torch", classes=classes)
        result: dict[str, Any] = rebuilder.rebuild(checkpoint)
        return result

    def remove_checkpoint(self, path: Any) -> None:
        self._to_remove.append(self._located(path))
        if self._saving is None or self._saving.done():
            self.wait()

    def teardown(self) -> None:
        self._is_torn_down, self._final_step = True, None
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

    def _is_training(self, step: int | None) -> bool:
        """After ``fit`` nobody would wait for a save, and the next line may read the file. So saves
        are in the foreground from then on, until the steps go up again."""
        if self._is_torn_down and step is not None:
            self._final_step = step if self._final_step is None else self._final_step
            self._is_torn_down = step <= self._final_step
        return not self._is_torn_down

    def _located(self, path: Any, storage_options: Any = None) -> Any:
        options = storage_options or self._options.get("storage_options")
        file = located(os.fspath(path), options if "://" in os.fspath(path) else None)
        return file if isinstance(file, Url) else os.path.abspath(file)

    def _remove_old(self) -> None:
        while self._to_remove:
            file = self._to_remove.pop()
            with suppress(FileNotFoundError):
                if isinstance(file, Url):
                    file.request(lambda system, path: system.rm_file(path))
                else:
                    os.remove(file)
