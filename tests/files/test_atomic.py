"""A path holds the old file or the new one, whole."""

import errno
import mmap
import os
import stat
import struct
import subprocess
from pathlib import Path

import pytest
from support import python_command, run_python

import tensorlib as tl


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
        import signal, threading, time
        def written():
            with open("/proc/self/io") as counts:
                return int(counts.read().split()[3])
        def press_ctrl_c():
            while written() < 1 << 20:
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
def test_a_replacement_is_at_no_time_more_open_than_the_old_file(mode):
    tl.save(1, "a.tl")
    os.chmod("a.tl", mode)
    code = """
        def before_each_change(event, arguments):
            if event in ("os.chmod", "os.chown", "os.setxattr"):
                print(os.stat(arguments[0]).st_mode & 0o777)
        os.umask(0)
        sys.addaudithook(before_each_change)
        tl.save(2, "a.tl")
    """
    assert [int(seen) & ~mode for seen in run_python(code).split()] == [0]
    assert mode_of("a.tl") == mode


ACL = "system.posix_acl_access"
NOBODY = 65534


def acl(group, named):
    """The owner may read and write, and so may the mask. User 1234 has the rights ``named``."""
    entries = [(1, 6, -1), (2, named, 1234), (4, group, -1), (0x10, 6, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip(f"this file system has no {name}")


def attributes_of(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


@pytest.mark.parametrize("save", [lambda: tl.save(2, "a.tl"), lambda: tl.Writer("a.tl").close()])
def test_a_replaced_file_keeps_its_access_list_and_attributes(save):
    tl.save(1, "a.tl")
    set_attribute("a.tl", ACL, acl(group=0, named=6))
    set_attribute("a.tl", "user.run", b"7")
    before = attributes_of("a.tl"), mode_of("a.tl")
    save()
    assert tl.load("a.tl") != 1
    assert (attributes_of("a.tl"), mode_of("a.tl")) == before


def test_a_file_made_private_while_a_writer_is_open_stays_private():
    tl.save(1, "a.tl")
    with tl.Writer("a.tl"):
        os.chmod("a.tl", 0o600)
    assert mode_of("a.tl") == 0o600


def test_a_folders_default_list_reaches_new_files_and_not_replaced_ones():
    tl.save(1, "a.tl")
    os.chmod("a.tl", 0o640)
    set_attribute(".", "system.posix_acl_default", acl(group=4, named=6))
    for path in ("a.tl", "new.tl"):
        tl.save(2, path)
    assert (ACL in os.listxattr("a.tl"), ACL in os.listxattr("new.tl")) == (False, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize(("before", "after"), [(0o660, 0o600), (0o664, 0o644), (0o2606, 0o600)])
def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(before, after):
    os.chmod(".", 0o777)
    tl.save(1, "a.tl")
    os.chown("a.tl", NOBODY, 5678)
    os.chmod("a.tl", before)
    code = f"""
        folder = os.open(".", os.O_RDONLY)
        os.setgroups([]), os.setegid({NOBODY}), os.seteuid({NOBODY})
        tl.save(2, f"/proc/self/fd/{{folder}}/a.tl")
    """
    run_python(code)
    assert (os.stat("a.tl").st_gid, mode_of("a.tl")) == (NOBODY, after)


def test_a_mount_point_is_refused_at_once_with_the_way_out(old_file_survives):
    code = """
        for attempt in (lambda: tl.save("new", "a.tl"), lambda: tl.Writer("a.tl")):
            try:
                attempt()
            except OSError as error:
                print(error)
    """
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind a.tl a.tl && "$@"', "sh"]
    if subprocess.run([*mounted, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount")
    lines = subprocess.check_output([*mounted, *python_command(code)], text=True).splitlines()
    assert len(lines) == 2
    assert all("mount point" in line and "Mount its folder" in line for line in lines)
    assert all(line.endswith("'a.tl'") for line in lines)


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


@pytest.mark.parametrize(
    "touch", ["w.close()", "w['y'] = 1", "w.append('x', [1])", "w.__enter__()"]
)
def test_a_forked_child_is_refused_its_parents_writer_even_while_a_thread_uses_it(touch):
    code = f"""
        import signal, threading
        inside, forked = threading.Event(), threading.Event()

        class Slow(list):
            def __iter__(self):
                inside.set()
                forked.wait()
                return super().__iter__()

        w = tl.Writer("a.tl")
        thread = threading.Thread(target=w.__setitem__, args=("x", Slow([1])))
        thread.start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            try:
                {touch}
            except RuntimeError as error:
                w.__exit__(RuntimeError, error, None)
                print(error, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0 and os.listdir() == []
        forked.set()
        thread.join()
        w.close()
    """
    assert "forked child" in run_python(code, PYTHONWARNINGS="ignore")
    assert tl.load("a.tl") == {"x": [1]}
