"""Limits on memory, descriptors and threads."""

import os
import resource
import threading
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from scarcity.statements import IN_MEMORY, ON_FILES
from scarcity.trial import for_each_statement, run_in_own_process
from support import MIB, resident_bytes, run_python

import tensorlib as tl

pytestmark = pytest.mark.unsanitized

# Or malloc would keep freed memory, and hand it out unseen by the limit.
NO_MALLOC_RESERVE = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}


def call_within(limit, amount, function):
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (amount, before[1]))
    try:
        return function()
    finally:
        resource.setrlimit(limit, before)


def count_failures(trial, call, amounts):
    """With more and more to spare, until it is enough."""
    for failures, amount in enumerate(amounts):
        if not trial.fails_under(lambda function, amount=amount: call(amount, function)):
            return failures
    raise AssertionError("it failed with plenty to spare")


def sweep_memory(limit, field):
    def call(spare, function):
        tl.empty_cache()
        tl.set_num_threads(3)  # which stops the workers
        return call_within(limit, resident_bytes(field) + spare, function)

    amounts = [0, *(MIB // 2 << step for step in range(9))]
    chosen = IN_MEMORY + ON_FILES
    for_each_statement(16_000, lambda trial: count_failures(trial, call, amounts), chosen)


@pytest.mark.parametrize(
    ("limit", "field"), [(resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")]
)
def test_under_a_memory_limit(limit, field):
    options = {"limit": limit, "field": field}
    failures = run_in_own_process(sweep_memory, options, **NO_MALLOC_RESERVE)
    assert sum(map(bool, failures.values())) > len(failures) / 3  # the rest fit in a slab


def test_a_loader_with_room_for_a_threads_stack_and_no_more():
    """Such a thread can be made, but dies before it can say that it has started."""
    code = """
        import resource, signal, threading
        from support import MIB, resident_bytes
        tl.save(np.ones((1000, 4)), "a.tl")
        f = tl.open("a.tl")
        list(tl.batches(f, 100, prefetch=0))
        threading.stack_size(8 * MIB)
        for spare in range(8 * MIB - 8192, 8 * MIB + 65536, 4096):
            if os.fork() == 0:
                signal.alarm(20)
                resource.setrlimit(resource.RLIMIT_AS, (resident_bytes("VmSize:") + spare, -1))
                os._exit(sum(map(len, tl.batches(f, 100))) != 1000)
            assert os.wait()[1] == 0, spare
    """
    run_python(code, OPENBLAS_NUM_THREADS="1")


def sweep_descriptors():
    def call(spare, function):
        with ExitStack() as cleanup:
            taken = []
            cleanup.callback(lambda: [os.close(descriptor) for descriptor in taken])
            with suppress(OSError):
                while True:
                    taken.append(os.dup(2))
            for _ in range(spare):
                os.close(taken.pop())
            return function()

    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    for_each_statement(4, lambda trial: count_failures(trial, call, range(4)), ON_FILES)


def test_under_a_descriptor_limit():
    assert min(run_in_own_process(sweep_descriptors, {}).values()) > 0


def test_work_is_done_when_only_some_threads_start(monkeypatch, threads):
    values = np.arange(2_000_000)

    def start_only_one(thread):
        if threading.active_count() > alive:
            raise RuntimeError("can't start new thread")
        start(thread)

    alive, start = threading.active_count(), threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", start_only_one)
    assert np.array_equal(tl.loads(tl.dumps(values, compression="zstd")), values)
