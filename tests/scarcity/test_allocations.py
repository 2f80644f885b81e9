"""Each allocation fails in turn, under the preloaded failing_allocations.c."""

import ctypes
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from scarcity.statements import IN_MEMORY, ON_FILES, ON_THREADS
from scarcity.trial import for_each_statement, run_in_own_process
from support import FREE_THREADED

import tensorlib as tl

pytestmark = pytest.mark.unsanitized

THREADS, CALLS_BY_EXTENSION, EVERYTHING = range(3)


class Shim:
    def __init__(self, library, scope):
        variable = partial(ctypes.c_long.in_dll, ctypes.CDLL(library))
        self._failing, self._made = variable("failing"), variable("made")
        self._live = variable("live_blocks")
        self._in_python_code = variable("failed_in_python_code")
        variable("scope").value = scope
        self._counts_all = scope == EVERYTHING

    def _call(self, number, function):
        if not self._counts_all:  # so that mappings and threads are needed again
            tl.empty_cache()
            tl.set_num_threads(3)
        self._made.value = self._in_python_code.value = 0
        self._failing.value = number
        try:
            return function()
        finally:
            self._failing.value = -1

    def _is_excused(self):
        """The interpreter itself leaks, or raises SystemError, when it cannot make a frame."""
        return self._in_python_code.value

    def _attempt(self, trial, number):
        """A leak grows with each repeat. Caches stop growing."""
        for _ in range(8):
            before = self._live.value
            failed = trial.fails_under(lambda f: self._call(number, f), self._is_excused)
            sys._clear_type_cache()
            if self._live.value <= before or self._is_excused() or not self._counts_all:
                return failed
        raise AssertionError("it leaks a block of memory each time")

    def fail_each(self, trial):
        failures = 0
        for number in count():
            try:
                failures += self._attempt(trial, number)
            except AssertionError as error:
                error.add_note(f"when allocation {number} failed")
                raise
            if self._made.value <= number:
                break
        return failures


def sweep(library, scope, rows, chosen):
    sys.unraisablehook = lambda _: None  # a dropped generator cannot raise its MemoryError
    for_each_statement(rows, Shim(library, scope).fail_each, chosen)


@pytest.fixture
def failures_of(compile_library):
    library = compile_library(Path(__file__).with_name("failing_allocations.c"))

    def failures_of(scope, rows, chosen):
        options = {"library": library, "scope": scope, "rows": rows, "chosen": chosen}
        allocator = "malloc_debug" if scope == EVERYTHING else "default"
        return run_in_own_process(sweep, options, LD_PRELOAD=library, PYTHONMALLOC=allocator)

    return failures_of


@pytest.mark.skipif(FREE_THREADED, reason="its objects cannot come from malloc")
@pytest.mark.parametrize("chosen", [IN_MEMORY, ON_FILES], ids=["in memory", "on files"])
def test_any_one_allocation_may_fail(failures_of, chosen):
    """Python's objects too, on operands so small that no thread is started."""
    failures = failures_of(EVERYTHING, 4, chosen)
    assert [statement for statement in chosen if not failures[statement]] == []


def test_blocks_and_mappings_may_run_out_at_any_point(failures_of):
    """The allocator tries twice, so all that follow the first must fail too."""
    failures = failures_of(CALLS_BY_EXTENSION, 6_000, IN_MEMORY + ON_FILES)
    assert sum(map(bool, failures.values())) > 0.9 * len(failures)


def test_threads_may_run_out_at_any_point(failures_of):
    """RLIMIT_NPROC would not do, as it does not bind root."""
    assert not any(failures_of(THREADS, 30_000, ON_THREADS).values())
