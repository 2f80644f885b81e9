"""Other threads run while much memory goes back to the system."""

import pytest
from support import ROOT, run_python

WATCHED = """
    import ctypes, threading, time
    MIB, library = 1 << 20, ctypes.CDLL(os.environ["LD_PRELOAD"])
    is_watching, asked, answered, unanswered = (
        ctypes.c_int.in_dll(library, name)
        for name in ("is_watching", "asked", "answered", "unanswered")
    )

    def answer():
        while True:
            answered.value = asked.value
            time.sleep(0.001)

    threading.Thread(target=answer, daemon=True).start()
    tl.set_cache_limit(0)
    t = tl.ones(40 * MIB, "u1")
    {setup}
    is_watching.value = 1
    {frees}
    is_watching.value = 0
    print(asked.value > 0, unanswered.value)
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("setup", "frees"),
    [
        ("", "del t"),
        ("t = t[:1]", "del t"),
        ("t = t.numpy()", "del t"),
        ("t = memoryview(t)", "del t"),
        ("t = np.from_dlpack(t)", "del t"),
        ("t = t.__dlpack__()", "del t"),
        ("t = tl.roll(t.view(2, -1), 1, 0)", "del t"),
        ("tl.save(t, 'a.tl'); t = tl.load('a.tl', mmap=True)", "del t"),
        ("", "t.resize_(80 * MIB)"),
        ("", "tl.ones(80 * MIB, out=t)"),
        ("t.resize_(0)", "tl.concat([tl.broadcast_to(np.uint8(1), 80 * MIB)], out=t)"),
        ("memoryview(t)", "t.resize_(80 * MIB)"),
        ("", "t.resize_(1).shrink_to_fit()"),
        ("memoryview(t)", "t.resize_(1).shrink_to_fit()"),
        ("tl.set_cache_limit(99 * MIB); del t", "tl.empty_cache()"),
        ("tl.set_cache_limit(99 * MIB); del t", "tl.set_cache_limit(0)"),
        ("tl.set_cache_limit(42 * MIB); small = tl.ones(MIB); del t", "del small"),
    ],
)
def test_freeing_a_large_block_releases_the_gil(compile_library, setup, frees):
    library = compile_library(ROOT / "tests/waiting_unmap.c")
    assert run_python(WATCHED.format(setup=setup, frees=frees), LD_PRELOAD=library) == "True 0"


def test_threads_may_resize_a_tensor_while_its_old_memory_is_freed():
    code = """
        import threading
        tl.set_cache_limit(0)
        t, source = tl.ones(3 << 20, "u1"), tl.ones(5 << 20, "u1")

        def work(statement):
            for _ in range(60):
                try:
                    statement()
                except (BufferError, ValueError):
                    pass

        statements = [
            lambda: t.resize_(3 << 20).shrink_to_fit(),
            lambda: tl.ones(9 << 20, out=t),
            lambda: tl.add(source, 0, out=t.resize_(0)),
            lambda: (memoryview(t).release(), t.clone() + t),
        ]
        threads = [threading.Thread(target=work, args=(s,)) for s in statements]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        del t, source
        print(tl.memory_stats()["allocated"])
    """
    assert run_python(code) == "0"
