"""Memory, threads, fork and signals."""

import threading
import tracemalloc

import numpy as np
import pytest
from support import MIB, assert_same, run_python

import tensorlib as tl

WATCHING = """
        import resource, signal, threading, time
        from support import MIB, resident_bytes
        def thread_count(): return len(os.listdir("/proc/self/task"))
        def cached(): return tl.memory_stats()["cached"]
"""


def run_watching(code, **environment):
    return run_python(WATCHING + code, OPENBLAS_NUM_THREADS="1", **environment)


def test_memory_is_counted_recycled_and_given_back():
    code = """
        t = tl.empty(64 * MIB, "u1")
        address = t.data_ptr()
        assert address % (2 * MIB) == 0
        assert tl.memory_stats() == {"allocated": 64 * MIB, "cached": 0, "peak": 64 * MIB}
        del t
        assert tl.memory_stats() == {"allocated": 0, "cached": 64 * MIB, "peak": 64 * MIB}
        assert tl.empty(63 * MIB, "u1").data_ptr() == address
        tl.empty_cache()
        assert cached() == 0

        tl.set_cache_limit(10 * MIB)
        blocks = [tl.empty(size * MIB, "u1") for size in (4, 4, 4, 64)]
        del blocks
        assert cached() == 8 * MIB
        deadline = time.monotonic() + 30
        while (cached() or thread_count() > 1) and time.monotonic() < deadline:
            time.sleep(0.05)
        print(cached(), thread_count())
    """
    assert run_watching(code) == "0 1"


@pytest.mark.parametrize("nbytes", [100, 50_000, 900_000, 5 * MIB])
def test_zeros_never_show_a_recycled_block(nbytes):
    tl.full(nbytes, 255, "u1")
    t = tl.zeros(nbytes, "u1")
    assert t.data_ptr() % 64 == 0
    assert not t.numpy().any()


@pytest.mark.unsanitized
def test_one_small_tensor_holds_at_most_two_mebibytes_of_the_others():
    code = """
        before = resident_bytes()
        tensors = [tl.ones(48_000, "u1") for _ in range(4000)]
        kept = tensors[2000]
        del tensors
        tl.empty_cache()
        print((resident_bytes() - before) // MIB)
    """
    assert int(run_watching(code)) <= 5  # the rest is the interpreter's own


@pytest.mark.unsanitized
def test_the_cache_is_emptied_before_memory_runs_out():
    code = """
        tl.set_cache_limit(1000 * MIB)
        blocks = [tl.empty(700_000, "u1") for _ in range(300)]
        del blocks
        assert cached() > 200 * MIB
        resource.setrlimit(resource.RLIMIT_AS, (resident_bytes("VmSize:") + 10 * MIB, -1))
        print(len([tl.empty(1_500_000, "u1") for _ in range(100)]))
    """
    assert run_watching(code) == "100"


def test_allocations_show_in_tracemalloc():
    tracemalloc.start()
    try:
        t = tl.empty(10 * MIB, "u1")
        held = tracemalloc.get_traced_memory()[0]
        del t
        assert 9.9 * MIB < held - tracemalloc.get_traced_memory()[0] < 10.1 * MIB
    finally:
        tracemalloc.stop()


def test_tracemalloc_can_stop_while_another_thread_needs_scratch_memory():
    code = """
        import tracemalloc
        t = tl.ones(400_000)
        def shift():
            while True:
                t[1:] = t[:-1]
        threading.Thread(target=shift, daemon=True).start()
        for _ in range(300):
            tracemalloc.start(), time.sleep(0.001), sum(range(5000)), tracemalloc.stop()
        print("alive")
    """
    assert run_watching(code) == "alive"


def test_the_thread_count_follows_the_environment_and_the_affinity():
    code = "print(tl.get_num_threads())"
    assert run_python(code, TENSORLIB_NUM_THREADS="5", OMP_NUM_THREADS="3") == "5"
    assert run_python(code, TENSORLIB_NUM_THREADS="", OMP_NUM_THREADS="3,2") == "3"
    pinned = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);" + code
    assert run_python(pinned, TENSORLIB_NUM_THREADS="", OMP_NUM_THREADS="") == "1"


@pytest.mark.parametrize("name", ["TENSORLIB_NUM_THREADS", "TENSORLIB_SIMD"])
def test_a_bad_setting_is_named(name):
    with pytest.raises(AssertionError, match=f"ValueError: {name}=many"):
        run_python("", **{name: "many"})


def test_bad_limits_are_refused():
    for call in (lambda: tl.set_num_threads(0), lambda: tl.set_cache_limit(-1)):
        with pytest.raises(ValueError, match="takes"):
            call()


def test_show_config_names_the_kernels_and_threads(capsys, threads):
    tl.show_config()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["threads", str(threads)] in lines
    assert ["simd", tl._core.simd] in lines


def test_threads_start_on_first_need_and_fork_leaves_none_and_no_cache():
    code = """
        tl.ones(100).clone()
        assert thread_count() == 1
        survivor = tl.ones(8 * MIB, "u1")
        tl.ones(16 * MIB, "u1")
        assert thread_count() == 4 and cached()  # two workers and the cache's reaper
        child = os.fork()
        assert cached() == 0
        del survivor
        assert cached() == 0
        assert tl.ones(2000, 2000).T.contiguous().numpy().all()
        if child == 0:
            os._exit(0 if thread_count() == 4 else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert run_watching(code, TENSORLIB_NUM_THREADS="3") == "0"


def test_many_python_threads_can_work_at_once(threads):
    a = np.arange(600_000).reshape(600, 1000)
    results = []

    def work():
        results.extend(tl.loads(tl.dumps(tl.from_numpy(a).T.float())) for _ in range(5))

    workers = [threading.Thread(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(results) == 20
    for result in results:
        assert_same(result, a.T.astype("f4"))


@pytest.mark.parametrize("call", ["endless[endless]", "endless.sum()", "endless.argmax(0)"])
def test_ctrl_c_stops_a_call_that_only_reads(call):
    code = f"""
        endless = tl.broadcast_to(False, (2**46, 2))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_watching(code) == "interrupted"


@pytest.mark.unsanitized
def test_the_stated_stack_is_enough():
    code = """
        def work():
            x = tl.ones(300, 300, "f4")
            results = [x.T + x.double(), x.T.half()[:, ::2].std(1), x.T[:, :9].long().argmax()]
            print(len(tl.loads(tl.dumps([*results, x.T.take([1] * 99, 0, tl.empty(0))]))))

        threading.stack_size(256 << 10)
        threading.Thread(target=work).start()
    """
    assert run_watching(code) == "4"


def test_a_long_call_releases_the_gil_pins_its_operands_and_answers_ctrl_c():
    code = """
        base = tl.zeros(2**21, "u1")
        endless = base.as_strided((2**20, 2**20), (1, 1))

        def meddle():
            while base[0] == 0:
                time.sleep(0.001)
            try:
                base.resize_(2**24)
            except BufferError:
                print("pinned")
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=meddle).start()
        try:
            endless.fill_(1)
        except KeyboardInterrupt:
            print("interrupted", base.resize_(2**24).size)
    """
    assert run_watching(code).split() == ["pinned", "interrupted", str(2**24)]


def test_the_interpreter_exits_while_a_daemon_thread_is_at_work():
    code = """
        t = tl.ones(2000, 2000)
        def work():
            while True:
                tl.dumps(t.T)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run_watching(code) == "done"
