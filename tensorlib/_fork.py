"""A fork waits for our imports on other threads, or the child would hang on their locks."""

import os
import sys
import time
from _thread import get_ident
from types import FrameType

_PATIENCE_SECONDS = 5  # the import may in turn be waiting for the thread that forks


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == __package__


def _is_importing_for_us(frame: FrameType | None) -> bool:
    in_import = False
    while frame:
        if frame.f_code.co_name == "_find_and_load":
            in_import = True
            if _is_ours(frame.f_locals.get("name")):
                return True
        elif in_import and _is_ours(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def _wait_for_imports() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline and any(
        thread != get_ident() and _is_importing_for_us(frame)
        for thread, frame in sys._current_frames().items()
    ):
        time.sleep(0.001)


os.register_at_fork(before=_wait_for_imports)
