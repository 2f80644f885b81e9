"""Runs a statement while something is scarce. It must succeed in full, or fail without a trace."""

import faulthandler
import gc
import inspect
import json
import os
from pathlib import Path

import numpy as np
from scarcity import statements
from support import run_python

import tensorlib as tl

OLD_FILE = b"the file that a save replaces"


def plain(value):
    """Comparable, and holding no tensor."""
    if isinstance(value, tl.Tensor | np.ndarray):
        return type(value), value.shape, value.dtype, value.tobytes()
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    return bytes(value) if isinstance(value, bytearray) else value


def take_files():
    """Returns what the folder holds, and puts it back as it was."""
    files = {name: Path(name).read_bytes() for name in os.listdir()}
    if files != {"old.tl": OLD_FILE}:
        for name in files:
            os.remove(name)
        Path("old.tl").write_bytes(OLD_FILE)
    return files


def resources():
    gc.collect()
    return {"descriptors": os.listdir("/proc/self/fd"), "bytes": tl.memory_stats()["allocated"]}


class Trial:
    def __init__(self, statement, rows):
        self._rows = rows
        try:
            self._code = compile(f"def run(): return {statement}", statement, "exec")
        except SyntaxError:
            self._code = compile(f"def run():\n global t\n {statement}", statement, "exec")
        take_files()
        self._untouched = plain(statements.operands(rows))
        error, *self._expected = self._run(lambda function: function())
        assert error is None, error
        gc.collect()
        gc.freeze()  # so that the next collections are quick

    def _run(self, scarcity):
        operands = statements.operands(self._rows)
        names = statements.namespace(self._rows, operands)
        exec(self._code, names)
        result = error = None
        try:
            result = scarcity(names.pop("run"))
        except Exception as raised:
            error = type(raised), str(raised)
        return error, plain(result), plain(operands), take_files()

    def fails_under(self, scarcity, is_excused=lambda: False):
        """`scarcity` calls the function that it is given.

        An excused failure may leak, and be of any type but FormatError.
        """
        before = resources()
        error, result, operands, files = self._run(scarcity)
        if error:
            assert error[0] is not tl.FormatError, f"it blamed the file: {error}"
            assert issubclass(error[0], MemoryError | OSError) or is_excused(), error
            assert operands == self._untouched, "it failed, but changed an operand"
            # The interpreter may fail on the way out of a save that has already taken effect.
            assert files in ({"old.tl": OLD_FILE}, self._expected[2]), f"it left {list(files)}"
        else:
            assert [result, operands, files] == self._expected, "it gave a wrong result"
        after = resources()
        assert after == before or is_excused(), f"it leaked: {before} became {after}"
        return error is not None


def for_each_statement(rows, count_failures, chosen):
    """Prints how often each one failed. `count_failures` takes a Trial."""
    faulthandler.enable()
    tl.set_num_threads(3)
    os.mkdir("folder")
    os.chdir("folder")
    failures = {}
    for statement in chosen:
        try:
            failures[statement] = count_failures(Trial(statement, rows))
        except AssertionError as error:
            error.add_note(f"in {statement}")
            raise
    print(json.dumps(failures))


def run_in_own_process(sweep, options, **environment):
    """`sweep` calls for_each_statement()."""
    module = Path(inspect.getfile(sweep)).stem
    code = f"from scarcity import {module}; {module}.{sweep.__name__}(**{options!r})"
    return json.loads(run_python(code, OPENBLAS_NUM_THREADS="1", **environment))
