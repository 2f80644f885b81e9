"""A path holds the old file or the new one, whole."""

import mmap
import os
import stat
from pathlib import Path

import pytest
from support import run_python

import tensorlib as tl
from tensorlib._streams.sinks import Replacement


@pytest.fixture
def old_file_survives(in_empty_folder):
    tl.save("old", "a.tl")
    yield
    assert os.listdir() == ["a.tl"]
    assert tl.load("a.tl") == "old"


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_an_unsupported_leaf_touches_nothing(old_file_survives):
    with pytest.raises(TypeError):
        tl.save([tl.ones(10**6), object()], "a.tl")


@pytest.mark.parametrize("path", ["a.tl", "new.tl"])
def test_a_file_size_limit_is_reported_with_its_errno(old_file_survives, path):
    code = f"""
        import errno, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, -1))
        try:
            tl.save(tl.ones(10**6), {path!r})
        except OSError as error:
            print(errno.errorcode[error.errno], error.filename)
    """
    assert run_python(code) == f"EFBIG {path}"


def test_ctrl_c_stops_a_long_save(old_file_survives):
    code = """
        import glob, signal, threading, time
        def press_ctrl_c():
            while not any(os.path.getsize(name) for name in glob.glob(".*.tmp")):
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press_ctrl_c).start()
        try:
            tl.save(tl.ones(1).expand(2**31), "a.tl")
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(code) == "interrupted"


def test_a_read_only_file_is_not_replaced(old_file_survives):
    os.chmod("a.tl", 0o444)
    code = """
        if os.geteuid() == 0:
            os.chmod(".", 0o777)
            os.seteuid(65534)
        try:
            tl.save("new", "a.tl")
        except PermissionError as error:
            print(error.filename)
    """
    assert run_python(code) == "a.tl"


def test_a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode():
    before = os.umask(0o022)
    try:
        tl.save(1, "a.tl")
        assert mode_of("a.tl") == 0o644
        os.chmod("a.tl", 0o660)
        tl.save(2, "a.tl")
        assert mode_of("a.tl") == 0o660
    finally:
        os.umask(before)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o604, 0o644, 0o666, 0o755])
def test_a_replacement_is_at_no_time_more_open_than_the_old_file(monkeypatch, mode):
    tl.save(1, "a.tl")
    os.chmod("a.tl", mode)
    created, real_open = [], os.open

    def spy(path, flags, asked):
        created.append(asked)
        return real_open(path, flags, asked)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", spy)
        tl.save(2, "a.tl")
    assert [asked & ~mode for asked in created] == [0]
    assert mode_of("a.tl") == mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner():
    tl.save(1, "a.tl")
    os.chown("a.tl", 1234, 5678)
    tl.save(2, "a.tl")
    assert (os.stat("a.tl").st_uid, os.stat("a.tl").st_gid) == (1234, 5678)


def test_a_link_stays_and_its_target_is_replaced():
    os.mkdir("runs")
    os.symlink("runs/a.tl", "latest")
    for value in ("while it dangles", "and once it does not"):
        tl.save(value, "latest")
        assert tl.load("runs/a.tl") == value
    assert Path("latest").is_symlink()
    assert os.listdir("runs") == ["a.tl"]


def test_a_descriptor_link_reaches_the_open_file_itself():
    with open("a.tl", "w+b") as file:
        tl.save("value", f"/dev/fd/{file.fileno()}")
        assert tl.load(file) == "value"


@pytest.mark.parametrize("path", ["missing/a.tl", "/dev/full"])
def test_a_failed_save_leaves_no_tensor_pinned(path):
    t = tl.ones(3)
    with pytest.raises(OSError, match=path) as failure:
        tl.save(t, path)
    assert failure.traceback
    assert t.resize_(1000).size == 1000


def test_readers_and_mappings_of_the_old_file_are_undisturbed():
    tl.save(tl.arange(100_000), "a.tl")
    with open("a.tl", "rb") as file:
        mapped = tl.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), "i8", 100_000, 64)
        tl.save(mapped.flip(), "a.tl")
        assert tl.load(file).tolist() == mapped.tolist() == list(range(100_000))
    assert tl.load("a.tl")[0] == 99_999


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_neither_commits_nor_deletes_its_parents_temporary():
    replacement = Replacement("a.tl")
    os.write(replacement.open(0), tl.dumps("parent"))
    child = os.fork()
    if child == 0:
        try:
            replacement.commit()
        except RuntimeError as error:
            replacement.discard(error)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert not Path("a.tl").exists()
    replacement.commit()
    assert tl.load("a.tl") == "parent"
