"""What the commands print."""

import sys
from typing import NoReturn

from tqdm import tqdm


def say(text: str, *, error: bool = False) -> None:
    """One line, with nothing in it that a terminal would act on or cannot encode."""
    stream = sys.stderr if error else sys.stdout
    if not text.isprintable():
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def complain(problem: object) -> int:
    if isinstance(problem, OSError) and problem.filename:
        problem = f"{problem.filename}: {problem.strerror}"
    say(f"tensorlib: {problem}", error=True)
    return 1


def progress_bar(total: int) -> "tqdm[NoReturn]":
    tqdm.monitor_interval = 0  # or a thread would outlive the bar
    return tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None)


def number_text(number: complex) -> str:
    """An int in full, and others to six digits."""
    return str(number) if isinstance(number, int) else f"{number:.6g}"
