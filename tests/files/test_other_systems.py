"""The Python code's branches for macOS, taken on Linux with stand-ins for the calls that differ."""

import errno
import fcntl
import os
import pickle
import stat
from pathlib import Path

import pytest
from support import ROOT, run_python

import tensorlib as tl

F_GETPATH, F_FULLFSYNC = 50, 51


def error(number):
    return OSError(number, os.strerror(number))


@pytest.fixture
def syncs(monkeypatch):
    """Lists the syncs. Each first raises what is next in `errors`, unless that is None."""

    class Syncs(list):
        errors = ()

        def note(self, call, descriptor):
            self.append(f"{call} {'folder' if os.path.isdir(descriptor) else 'file'}")
            if len(self) <= len(self.errors) and self.errors[len(self) - 1]:
                raise error(self.errors[len(self) - 1])

    def control(descriptor, command, *arguments):
        if command == F_FULLFSYNC:
            return made.note("full", descriptor)
        return real(descriptor, command, *arguments)

    made, real = Syncs(), fcntl.fcntl
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: made.note("fsync", descriptor))
    return made


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([], ["full file", "full folder"]),
        ([errno.EINTR], ["full file", "full file", "full folder"]),
        ([errno.ENOTSUP], ["full file", "fsync file", "full folder"]),
        ([None, errno.ENOTTY, errno.ENOTSUP], ["full file", "full folder", "fsync folder"]),
    ],
)
def test_a_durable_save_flushes_the_drive_where_it_can(syncs, errors, expected):
    syncs.errors = errors
    tl.save([1], "a.tl", durable=True)
    assert (syncs, tl.load("a.tl")) == (expected, [1])


@pytest.mark.parametrize("errors", [[errno.EIO], [errno.ENOTSUP, errno.ENOTSUP]], ids=str)
def test_a_file_that_could_not_be_flushed_replaces_nothing(syncs, errors):
    tl.save("old", "a.tl")
    syncs.errors = errors
    with pytest.raises(OSError, match=os.strerror(errors[-1])):
        tl.save("new", "a.tl")
    assert (tl.load("a.tl"), os.listdir()) == ("old", ["a.tl"])


def test_a_pipe_has_nothing_to_flush(syncs):
    syncs.errors = [errno.EBADF, errno.ENOTSUP]
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        tl.save([1], pipe, durable=True)
    with open(reading, "rb") as pipe:
        assert (len(syncs), tl.load(pipe)) == (2, [1])


def test_every_sync_goes_through_one_function():
    texts = {path.name: path.read_text() for path in (ROOT / "tensorlib").rglob("*.py")}
    callers = [name for name, text in texts.items() if "os.fsync" in text or "fdatasync" in text]
    assert callers == ["syncing.py"]


def test_a_descriptors_path_is_written_through_although_it_is_no_link(monkeypatch):
    real = os.lstat
    monkeypatch.setattr(os, "lstat", lambda p: os.stat(p) if "/dev/fd/" in str(p) else real(p))
    with open("out", "w+b") as file:
        tl.save([1], f"/dev/fd/{file.fileno()}")
        assert tl.load(file) == [1]


def test_a_reader_is_pickled_by_its_present_path_without_proc(monkeypatch):
    def control(descriptor, command, buffer):
        assert command == F_GETPATH
        return os.fsencode(real(f"/proc/self/fd/{descriptor}")).ljust(len(buffer), b"\0")

    real = os.readlink
    tl.save(tl.arange(3), "a.tl")
    with tl.open("a.tl") as reader:
        os.rename("a.tl", "b.tl")
        with monkeypatch.context() as patch:
            patch.setattr(fcntl, "F_GETPATH", F_GETPATH, raising=False)
            patch.setattr(fcntl, "fcntl", control)
            patch.delattr(os, "readlink")
            data = pickle.dumps(reader)
    with pickle.loads(data) as reader:
        assert reader.root.read().tolist() == [0, 1, 2]


def test_files_are_saved_and_loaded_without_what_only_linux_has():
    Path("sitecustomize.py").write_text(r"""if True:
        import fcntl, mmap, os, re
        ONLY_LINUX = r"O_(TMPFILE|PATH|DIRECT|NOATIME)|\w+xattr|posix_f\w+|sched_\w+affinity|pipe2"
        ONLY_LINUX += r"|fdatasync|memfd_create|pidfd_open|copy_file_range|F_\w*(SEAL|OFD_)\w*"
        ONLY_LINUX += r"|MAP_POPULATE|MADV_HUGEPAGE"
        for module in (fcntl, mmap, os):
            for name in filter(re.compile(ONLY_LINUX).fullmatch, dir(module)):
                delattr(module, name)
    """)
    code = """
        assert not hasattr(os, "O_TMPFILE")
        tree = {"a": tl.arange(100_000), "b": tl.ones(100_000)}
        for mode in (0o600, 0o640):
            tl.save(tree, "a.tl", durable=True)
            os.chmod("a.tl", mode)
            tl.save(tree, "model.safetensors.index.json", max_shard_size="1MB")
            tl.save_async(tree, "a.tl").result()
        names = ["a.tl", "model.safetensors.index.json"]
        print([int(tl.load(name, mmap=mmap)["a"][-1]) for name in names for mmap in (False, True)])
    """
    path = os.pathsep.join([os.getcwd(), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert run_python(code, PYTHONPATH=path) == str([99_999] * 4)
    assert stat.S_IMODE(os.stat("a.tl").st_mode) == 0o640
    assert [name for name in os.listdir() if name.startswith(".")] == []
