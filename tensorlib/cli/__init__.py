"""The ``tensorlib`` command."""

import argparse
import math
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._config import __version__
from ..io.remote.urls import located
from .comparing import diff
from .converting import convert
from .listing import info
from .terminal import complain
from .verifying import verify

_EXPECTED = (OSError, ValueError, TypeError, MemoryError, ImportError)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    trouble = 2 if arguments.command == "diff" else 1  # for which 1 means that the files differ
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0 if arguments.command == "info" else trouble  # the others did not get to their end
    except _EXPECTED as error:
        complain(error)
        return trouble
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return trouble
    return status


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command == "verify":
        return max(verify(path) for path in arguments.files)
    if arguments.command == "diff":
        return diff(arguments.first, arguments.second, arguments.atol)
    if arguments.command == "convert":
        convert(arguments)
    else:
        info(arguments.file, arguments.json, arguments.stats)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorlib", description="Inspect, check, compare and convert files of tensors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser("info", help="show what a file holds")
    command.add_argument("file", type=_place)
    command.add_argument("--json", action="store_true", help="print JSON instead of a tree")
    command.add_argument(
        "--stats",
        action="store_true",
        help="read each tensor, and add its minimum, maximum, mean and counts of NaN and infinity",
    )

    command = commands.add_parser("verify", help="check every byte, and name each damaged tensor")
    command.add_argument("files", nargs="+", metavar="file", type=_place)

    command = commands.add_parser(
        "diff",
        help="show how two files differ, whatever their formats",
        epilog="The exit status is 0 if they are the same, 1 if they differ, and 2 after an error.",
    )
    command.add_argument("first", metavar="A", type=_place)
    command.add_argument("second", metavar="B", type=_place)
    command.add_argument(
        "--atol", metavar="X", type=_tolerance, help="pass over differences of at most this much"
    )

    _add_convert_arguments(
        commands.add_parser(
            "convert",
            help="save what a file holds in another format, or with changes",
            epilog="A name is the keys that lead to a value, joined with dots. The options act in "
            "this order: --key, --flatten, --drop, --rename, --name, --dtype.",
        )
    )
    return parser


def _add_convert_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="IN", type=_place)
    command.add_argument("target", metavar="OUT", type=_place)
    command.add_argument("--format", help="that of OUT, if not the one that its suffix names")
    command.add_argument("--compression", help="zstd for .tl, or deflate for .npz")
    command.add_argument(
        "--key", action="append", default=[], help="take only this member. Repeat it to go deeper"
    )
    command.add_argument(
        "--flatten",
        action="store_true",
        help="make one dict with dotted names. A whole saved model gives its state dict",
    )
    command.add_argument(
        "--drop",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave out what has such a name, and all below it",
    )
    command.add_argument(
        "--rename",
        action="append",
        default=[],
        metavar="OLD=NEW",
        type=_rule,
        help="change this prefix of names. Either side may be empty",
    )
    command.add_argument("--dtype", metavar="D", help="cast floating tensors, as to bfloat16")
    command.add_argument(
        "--max-shard-size",
        metavar="S",
        help="such as 500MiB or the default, 5GB. OUT must be named as "
        "model.safetensors.index.json is",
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


def _place(text: str) -> Any:
    return located(text, None)


def _rule(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"it takes OLD=NEW, not {text!r}")
    return old, new


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"it takes a finite number that is not negative, not {text!r}")
