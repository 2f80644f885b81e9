"""Ctrl-C in a loop must not skip the `with` or `finally` around it.

Python 3.14 looks for signals as a loop jumps back. If an `if` ends the loop's body, it leaves that
jump out of the exception table, so the interrupt passes every handler in the function.
"""

import ast
import dis
from types import CodeType

from support import ROOT


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def cleans_up(node):
    if isinstance(node, ast.With):
        return not all(ast.unparse(item).startswith("suppress(") for item in node.items)
    return isinstance(node, ast.Try) and bool(node.finalbody)


def unguarded_jumps(code):
    instructions = dis.Bytecode(code)
    guarded = {at for e in instructions.exception_entries for at in range(e.start, e.end, 2)}
    for one in instructions:
        if one.opname == "JUMP_BACKWARD" and one.argval in guarded and one.offset not in guarded:
            yield one.positions.lineno


def test_every_loop_within_a_clean_up_is_covered_by_it():
    found = []
    for path in (ROOT / "tensorlib").rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        blocks = list(filter(cleans_up, ast.walk(tree)))
        for code in code_objects(compile(tree, path, "exec")) if blocks else ():
            found += [
                f"{path.name}:{line}"
                for line in unguarded_jumps(code)
                if any(code.co_firstlineno < b.lineno <= line <= b.end_lineno for b in blocks)
            ]
    assert not found
