"""Much of the package is imported on first use, which may come on any thread."""

import pytest
from support import run_python


@pytest.mark.parametrize(
    "use",
    ["tl.loads(tl.dumps(1))", "tl.ones(2).cumsum()", "tl.dumps(tl.ones(999), compression='zstd')"],
)
def test_a_child_forked_during_first_use_does_not_hang(use):
    code = f"""
        import signal, threading, time
        importing = threading.Event()

        def slow_first_import(event, arguments):
            if event == "exec" and not importing.is_set():
                importing.set()
                time.sleep(0.1)

        if "zstd" in {use!r}:
            tl.dumps(1)
        sys.addaudithook(slow_first_import)
        threading.Thread(target=lambda: {use}).start()
        assert importing.wait(20), "it imports nothing"
        if os.fork() == 0:
            signal.alarm(20)
            {use}
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code, PYTHONWARNINGS="ignore") == "0"
