"""The ``tensorlib`` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from .._config import __version__
from ..io.remote.urls import located
from .converting import convert
from .listing import info
from .terminal import complain
from .verifying import verify


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "verify":
            return max(verify(path) for path in arguments.files)
        if arguments.command == "convert":
            convert(arguments)
        else:
            info(arguments.file, arguments.json)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(arguments.command != "info")  # the others did not get to their end
    except (OSError, ValueError, TypeError, MemoryError, ImportError) as error:
        return complain(error)
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorlib", description="Inspect, check and convert files of tensors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser(
        "info", help="show what a file holds, without reading its tensors"
    )
    command.add_argument("file", type=_place)
    command.add_argument("--json", action="store_true", help="print JSON instead of a tree")
    command = commands.add_parser("verify", help="check every byte, and name each damaged tensor")
    command.add_argument("files", nargs="+", metavar="file", type=_place)
    command = commands.add_parser(
        "convert",
        help="save what a file holds in another format",
        epilog="To drop keys or change dtypes, use tensorlib.load and tensorlib.save in Python.",
    )
    command.add_argument("source", metavar="IN", type=_place)
    command.add_argument("target", metavar="OUT", type=_place)
    command.add_argument("--format", help="that of OUT, if not the one that its suffix names")
    command.add_argument("--compression", help="zstd for .tl, or deflate for .npz")
    command.add_argument(
        "--key", action="append", default=[], help="take only this member. Repeat it to go deeper"
    )
    command.add_argument("--name", help="save it as a dict with this one key")
    command.add_argument(
        "--class",
        action="append",
        default=[],
        dest="classes",
        metavar="NAME",
        help="a class, by its dotted name, whose objects may be written to a PyTorch file",
    )
    command.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="for a CSV file, as read_csv's header=",
    )
    return parser


def _place(text: str) -> Any:
    return located(text, None)
