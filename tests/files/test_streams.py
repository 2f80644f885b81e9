"""File objects, pipes, and several objects in one stream."""

import contextlib
import gzip
import io
import os
import stat
import threading
from pathlib import Path

import pytest
from support import MIB, assert_same_tree

import tensorlib as tl

OBJECTS = [{"a": tl.arange(5)}, None, tl.arange(700_001.0).flip(), "last"]


def save_all(file):
    for obj in OBJECTS:
        tl.save(obj, file)


def assert_holds_all(file):
    for obj in OBJECTS:
        assert_same_tree(tl.load(file), obj)
    with pytest.raises(EOFError) as end:
        tl.load(file)
    assert not isinstance(end.value, tl.FormatError)


@contextlib.contextmanager
def in_background(work):
    thread = threading.Thread(target=work)
    thread.start()
    yield
    thread.join()


OPENERS = {
    "buffered": open,
    "unbuffered": lambda path, mode: open(path, mode, buffering=0),  # noqa: SIM115
    "appending": lambda path, mode: open(path, mode.replace("w", "a")),  # noqa: SIM115
    "gzip": lambda path, mode: gzip.open(path, mode, compresslevel=1),  # noqa: SIM115
}


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_objects_follow_each_other_among_other_bytes(opener):
    with opener("a", "wb") as file:
        file.write(b"odd")
        save_all(file)
    with opener("a", "rb") as file:
        assert file.read(3) == b"odd"
        assert_holds_all(file)


@pytest.mark.parametrize("opener", [io.BytesIO, lambda: open("a", "w+b")])  # noqa: SIM115
def test_one_file_object_serves_for_writing_and_reading(opener):
    with opener() as file:
        save_all(file)
        file.seek(0)
        assert_holds_all(file)
        file.seek(0)
        tl.verify(file)
        assert file.tell() == len(tl.dumps(OBJECTS[0]))


def test_of_a_path_load_takes_the_first_object_and_verify_checks_all():
    data = bytearray(b"".join(map(tl.dumps, OBJECTS)))
    data[-1000] ^= 1
    Path("a.tl").write_bytes(data)
    assert_same_tree(tl.load("a.tl"), OBJECTS[0])
    with pytest.raises(tl.FormatError, match="checksum"):
        tl.verify("a.tl")


@pytest.mark.parametrize("buffering", [0, -1])
def test_objects_pass_through_a_pipe(buffering):
    read_end, write_end = os.pipe()
    large = tl.arange(3 * MIB)  # more than is held in memory

    def produce():
        with open(write_end, "wb", buffering) as file:
            tl.save(large, file)
            save_all(file)

    with in_background(produce), open(read_end, "rb", buffering) as file:
        assert_same_tree(tl.load(file), large)
        assert_holds_all(file)


def test_a_fifo_is_written_directly_and_stays_a_fifo():
    os.mkfifo("fifo")
    with in_background(lambda: tl.save(OBJECTS, "fifo")):
        assert_same_tree(tl.load("fifo"), OBJECTS)
    assert stat.S_ISFIFO(os.stat("fifo").st_mode)


def test_verify_checks_every_object_in_a_fifo():
    os.mkfifo("fifo")
    data = tl.dumps(1) + tl.dumps(2)[:-1]
    with in_background(lambda: Path("fifo").write_bytes(data)), pytest.raises(tl.FormatError):
        tl.verify("fifo")


def test_a_cut_gzip_stream_does_not_pass_for_a_clean_end():
    cut = io.BytesIO(gzip.compress(tl.dumps(tl.arange(1000)))[:-100])
    with pytest.raises(tl.FormatError, match="cut short"):
        tl.load(gzip.GzipFile(fileobj=cut))


def test_short_reads_and_writes_are_continued():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 7))

        def write(self, data):
            return super().write(data[:5])

    file = Trickle()
    tl.save(OBJECTS[0], file)
    file.seek(0)
    assert_same_tree(tl.load(file), OBJECTS[0])


def test_an_empty_file_object_is_both_no_file_and_no_objects():
    for expected in (tl.FormatError, EOFError):
        with pytest.raises(expected, match="empty"):
            tl.load(io.BytesIO())


def test_unsuitable_file_objects_are_refused():
    with open("a", "w+") as text:
        for call in (lambda: tl.save(1, text), lambda: tl.load(text)):
            with pytest.raises(TypeError, match="binary mode"):
                call()
    with open("a", "rb") as file, pytest.raises(io.UnsupportedOperation):
        tl.save(1, file)
    read_end, write_end = os.pipe2(os.O_NONBLOCK)
    with open(read_end, "rb", 0) as reader, open(write_end, "wb", 0) as writer:
        for call in (lambda: tl.load(reader), lambda: tl.save(OBJECTS, writer)):
            with pytest.raises(BlockingIOError, match="blocking"):
                call()
