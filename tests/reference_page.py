"""Compares docs/reference.md with the code."""

import inspect
import re

from support import ROOT

import tensorlib as tl

MADE_BY_USERS = (tl.Writer, tl.Record, tl.CsvLayout, tl.Checkpoints, tl.Ragged)


def arguments_of(member):
    """As the reference writes them; or None for what is not called."""
    if not (inspect.isroutine(member) or any(member is kind for kind in MADE_BY_USERS)):
        return None
    parameters = inspect.signature(member).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<object .*?>", "...", str(inspect.Signature(bare)))


def missing_from_reference(members):
    """The names of those that no line has, together with their arguments."""
    page = (ROOT / "docs/reference.md").read_text()
    lines = [{None, *re.findall(r"`([^`]+)`", line)} for line in page.splitlines()]
    wanted = {name: {name, arguments_of(member)} for name, member in members}
    return [name for name, spans in wanted.items() if not any(spans <= line for line in lines)]
