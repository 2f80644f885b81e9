"""tl.Writer, and compression, which shares its way of writing."""

import contextlib
import io
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    DTYPES,
    MIB,
    assert_same,
    assert_same_tree,
    random_array,
    random_tree,
    run_python,
)

import tensorlib as tl

CODECS = pytest.mark.parametrize("compression", [None, "zstd"])


@CODECS
@pytest.mark.parametrize("held", [1, 1 << 22])
def test_any_mix_of_appends_and_assignments_gives_the_bytes_of_save(
    rng, compression, held, monkeypatch
):
    monkeypatch.setattr("tensorlib.io.formats.tl._HELD_IN_ALL", held - 1)
    for _ in range(25):
        expected, options = {}, {"compression": compression, "metadata": {"a": "b"}}
        kinds = {key: (rng.choice(DTYPES), rng.choice([(), (3,), (0,), (7, 31)])) for key in "xyz"}
        with tl.Writer("a.tl", **options) as w:
            for step in range(rng.randrange(12)):
                key = rng.choice([*kinds, step])
                if key == step:
                    w[key] = expected[key] = random_tree(rng, 2)
                    continue
                dtype, trailing = kinds[key]
                batch = random_array(rng, (rng.choice([0, 1, 5, 1500]), *trailing), dtype)[::-1]
                w.append(key, batch)
                expected[key] = np.concatenate([expected.get(key, batch[:0]), batch])
        assert Path("a.tl").read_bytes() == tl.dumps(expected, **options)
        assert os.listdir() == ["a.tl"]


@CODECS
def test_large_interleaved_batches_reach_a_stream(rng, compression, threads):
    a, file = random_array(rng, (3001, 1001), "f4"), io.BytesIO()
    with tl.Writer(file, compression=compression) as w:
        for part in np.split(a, [7, 1500, 1501]):
            w.append("x", part)
            w.append("y", part[:, ::-1])
    assert_same_tree(tl.loads(file.getvalue()), {"x": a, "y": a[:, ::-1]})


def test_a_buffer_may_be_reused_once_it_has_been_handed_over():
    buffer = tl.zeros(2)
    with tl.Writer("a.tl") as w:
        for n in range(3):
            w[n] = buffer.fill_(n)
            w.append("all", buffer)
    loaded = {key: t.tolist() for key, t in tl.load("a.tl").items()}
    assert loaded == {0: [0, 0], "all": [0, 0, 1, 1, 2, 2], 1: [1, 1], 2: [2, 2]}


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("w.append('x', np.ones((1, 2), 'f4'))", TypeError, "float32 to 'x', which is float64"),
        ("w.append('x', np.ones((1, 3)))", ValueError, r"\(1, 3\).*\(2,\)"),
        ("w.append('x', np.ones(2))", ValueError, "rows have shape"),
        ("w.append('new', 1.0)", ValueError, "axis of rows"),
        ("w.append('new', np.ma.ones(2))", TypeError, "mask"),
        ("w.append('lr', [1])", ValueError, "by assignment"),
        ("w['x'] = 1", ValueError, "already"),
        ("w[1.5] = 1", TypeError, "str or an int"),
        ("w['new'] = [np.ones(2), object()]", TypeError, r"\['new'\]\[1\]"),
    ],
)
def test_a_refusal_leaves_the_writer_usable(statement, error, words):
    with tl.Writer("a.tl") as w:
        w["lr"] = 0.1
        w.append("x", np.ones((1, 2)))
        with pytest.raises(error, match=words):
            exec(statement, {"w": w, "np": np})
        w.append("x", np.ones((2, 2)))
        w["new"] = np.zeros(1)
    assert_same_tree(tl.load("a.tl"), {"lr": 0.1, "x": np.ones((3, 2)), "new": np.zeros(1)})


def test_the_file_appears_only_on_a_clean_close():
    with pytest.raises(KeyError), tl.Writer("a.tl") as w:
        w["x"] = tl.ones(MIB)
        raise KeyError
    tl.Writer("a.tl")["dropped"] = 1
    assert os.listdir() == []
    w = tl.Writer("a.tl")
    w["x"] = 1
    assert not Path("a.tl").exists()
    w.close()
    w.close()
    assert tl.load("a.tl") == {"x": 1}
    with pytest.raises(ValueError, match="closed"):
        w["y"] = 2


def test_a_failed_write_cannot_be_ignored_into_a_damaged_file():
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, -1))
        w = tl.Writer("a.tl")
        for step in (lambda: w.append("x", tl.ones(10**6)), w.close):
            try:
                step()
            except (OSError, ValueError) as error:
                print(type(error).__name__)
    """
    assert run_python(code).split() == ["OSError", "ValueError"]
    assert os.listdir() == []


@pytest.mark.parametrize("handler", ["raise KeyboardInterrupt", "w.close()"])
@pytest.mark.parametrize("write", ["w[n] = many", "w.append('x', big)"])
def test_a_signal_in_mid_write_never_leads_to_a_damaged_file(handler, write):
    code = f"""
        import contextlib, itertools, signal
        many, big = [np.ones(2) for _ in range(5000)], np.ones(10**6)
        def handle(*unused):
            {handler}
        signal.signal(signal.SIGALRM, handle)
        for delay in range(1, 12):
            tl.save("old", "a.tl")
            w = tl.Writer("a.tl")
            with contextlib.suppress(KeyboardInterrupt, RuntimeError, ValueError):
                signal.setitimer(signal.ITIMER_REAL, delay / 2000)
                for n in itertools.count():
                    {write}
            with contextlib.suppress(ValueError):
                w.close()
            tl.verify("a.tl")
    """
    run_python(code)
    assert os.listdir() == ["a.tl"]


def test_a_row_count_that_would_overflow_is_refused_at_once():
    rows = tl.empty(2**62, 0, "u1")
    with tl.Writer("a.tl") as w:
        w.append("x", rows)
        with pytest.raises(ValueError, match="too big"):
            w.append("x", rows)
    assert tl.load("a.tl")["x"].shape == rows.shape


def test_a_compressed_save_in_a_thread_outlasts_the_main_thread():
    code = """
        import threading, time
        options = {"compression": ("zstd", 9)}
        threading.Thread(target=tl.save, args=(tl.arange(6e6), "a.tl"), kwargs=options).start()
        while threading.active_count() < 3:
            time.sleep(0.001)
    """
    run_python(code, TENSORLIB_NUM_THREADS="2")
    assert tl.load("a.tl").size == 6_000_000


def test_a_forked_child_that_exits_leaves_the_writer_whole():
    code = """
        w = tl.Writer("a.tl")
        w.append("x", [1]), w.append("y", [2])
        if os.fork() == 0:
            sys.exit()
        os.wait()
        w.close()
    """
    run_python(code)
    assert_same_tree(tl.load("a.tl"), {"x": np.array([1]), "y": np.array([2])})


def test_compression_shrinks_what_it_can_and_stores_the_rest_raw(threads):
    generator = np.random.default_rng(0)
    weights = generator.standard_normal(MIB).astype("f4")
    noise = generator.integers(0, 256, MIB + 5, "u1")
    data = tl.dumps(weights, compression="zstd")
    assert len(data) < 0.86 * weights.nbytes
    assert_same(tl.loads(data), weights)
    assert noise.tobytes() in tl.dumps(noise, compression="zstd")
    tl.set_num_threads(2)
    assert tl.dumps(weights, compression="zstd") == data


def test_a_compressed_save_works_at_interpreter_exit():
    run_python(
        "import atexit; atexit.register(tl.save, tl.ones(10**6), 'a.tl', compression='zstd')"
    )
    assert tl.load("a.tl").size == 10**6


@pytest.mark.parametrize("ending", ["close", "abandon"])
def test_a_writer_ended_at_any_line_of_a_write_touches_no_other_file(ending):
    """As by a signal handler, which then opens a file that gets the writer's descriptor."""
    rows = np.ones(100_000)
    for stop in itertools.count():
        w, lines, others = tl.Writer("a.tl"), itertools.count(), []

        def trace(frame, event, argument, w=w, lines=lines, others=others, stop=stop):
            if event == "line" and next(lines) == stop:
                with contextlib.suppress(RuntimeError):
                    w.close() if ending == "close" else w.__exit__(None, Exception(), None)
                others.append(os.open("other", os.O_WRONLY | os.O_CREAT))
            return trace

        sys.settrace(trace)
        try:
            with contextlib.suppress(ValueError):
                w.append("x", rows)
        finally:
            sys.settrace(None)
        with contextlib.suppress(ValueError):
            w.close()
        if not others:
            break
        os.close(*others)
        assert os.path.getsize("other") == 0
        if ending == "close":
            tl.verify("a.tl")
    assert stop > 20
