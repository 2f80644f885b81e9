"""Every byte of a file is accounted for, and every whole read of a tensor is verified."""

import json
import os
import struct
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from every_way import Pipe, assert_reads_as, assert_refused
from foreign_files import (
    Storage,
    legacy_pt,
    lua_tensor,
    npy,
    npz,
    pt,
    pt_with_pickle,
    t7,
    tensor,
    view,
    zipped,
)
from support import MIB, assert_same

import tensorlib as tl
from tensorlib.cli import main

A, B = np.arange(6.0), np.arange(4.0) + 10
ONE_AFTER_ANOTHER = {"tl": tl.dumps, "npy": npy, "legacy": lambda a: legacy_pt(tensor(a))}
ALONE = {
    "npz": lambda a: npz({"a": a}),
    "pt": lambda a: pt(tensor(a)),
    "safetensors": lambda a: tl.dumps({"a": a}, format="safetensors"),
    "t7": lambda a: t7(lua_tensor(a)),
}
FORMATS = ONE_AFTER_ANOTHER | ALONE


@pytest.mark.parametrize("format", FORMATS)
def test_converting_never_drops_a_second_object(capsys, format):
    data = FORMATS[format](A) + FORMATS[format](B)
    Path("f").write_bytes(data)
    assert [main(["convert", "f", out]) for out in ("f", "out.tl")] == [1, 1]
    assert (os.listdir(), Path("f").read_bytes()) == (["f"], data)
    words = "several objects" if format in ONE_AFTER_ANOTHER else "stray bytes"
    assert words in capsys.readouterr().err

    os.mkfifo("fifo")
    thread = threading.Thread(target=Path("fifo").write_bytes, args=[data])
    thread.start()
    assert main(["convert", "fifo", "out.tl"]) == 1
    thread.join()
    assert not Path("out.tl").exists()


@pytest.mark.parametrize("format", ONE_AFTER_ANOTHER)
def test_of_several_objects_each_is_loaded_listed_and_verified(capsys, format):
    data = FORMATS[format](A) + FORMATS[format](B)
    Path("f").write_bytes(data)
    assert_same(tl.load("f"), A)
    with open("f", "rb") as file:
        assert [tl.load(file).tolist() for _ in "ab"] == [A.tolist(), B.tolist()]
    assert main(["info", "f"]) == 0
    assert capsys.readouterr().out.count("1 tensors") == 2
    Path("f").write_bytes(data[:-1])
    with pytest.raises(tl.FormatError, match="cut short"):
        tl.verify("f")


def test_a_pipe_is_not_read_past_an_object_in_silence():
    with pytest.raises(tl.FormatError, match="stray bytes"):
        tl.load(Pipe(2 * legacy_pt(tensor(A))))


@pytest.mark.parametrize("stray", [bytes(4), b"\n", B.tobytes()])
@pytest.mark.parametrize("format", FORMATS)
def test_stray_bytes_are_refused(format, stray):
    assert_refused(FORMATS[format](A) + stray, "stray bytes")


def with_end_record(data, **fields):
    places = {"here": ("<H", 8), "count": ("<H", 10), "size": ("<I", 12)}
    data = bytearray(data)
    for name, value in fields.items():
        struct.pack_into(places[name][0], data, data.rindex(b"PK\5\6") + places[name][1], value)
    return bytes(data)


def without_first_entry(data):
    first = data.index(b"PK\1\2")
    second, end = data.index(b"PK\1\2", first + 1), data.rindex(b"PK\5\6")
    return with_end_record(data[:first] + data[second:], here=1, count=1, size=end - second)


FEWER = npy(A).replace(b"(6,)", b"(4,)")
TWO = npz({"a": A, "b": B})
UNACCOUNTED = {
    "fewer elements": FEWER,
    "fewer in a member": zipped({"a.npy": FEWER}),
    "fewer in a deflated member": zipped({"a.npy": FEWER}, zipfile.ZIP_DEFLATED),
    "two arrays in a member": zipped({"a.npy": npy(A) + npy(B)}),
    "two archives": 2 * ALONE["pt"](A),
    "an empty archive last": TWO + npz({}),
    "zeroed end record": with_end_record(TWO, here=0, count=0, size=0),
    "unlisted member": without_first_entry(TWO),
    "two pickles": pt_with_pickle(b"K\1.K\2."),
}


@pytest.mark.parametrize("case", UNACCOUNTED)
def test_bytes_that_nothing_accounts_for_are_refused(case):
    assert_refused(UNACCOUNTED[case], "stray bytes")


def test_the_path_of_a_pipe_gives_no_part_of_an_array():
    os.mkfifo("fifo")
    thread = threading.Thread(target=Path("fifo").write_bytes, args=[FEWER])
    thread.start()
    with pytest.raises(tl.FormatError, match="stray bytes"):
        tl.load("fifo")
    thread.join()


@pytest.mark.parametrize(("folder", "name"), [("model/", "other/data.pkl"), ("", "a.npy")])
def test_members_that_are_no_part_of_a_pytorch_file_are_refused(folder, name):
    assert_refused(zipped({f"{folder}data.pkl": b"K\1.", name: npy(A)}), f"'{name}' is no part")


def test_a_shard_may_have_no_stray_bytes():
    Path("1.bin").write_bytes(2 * legacy_pt({"a": tensor(A)}))
    Path("index.json").write_text(json.dumps({"weight_map": {"a": "1.bin"}}))
    with pytest.raises(tl.FormatError, match=r"shard '1.bin': \d+ stray bytes"):
        tl.load("index.json")


def test_an_array_is_kept_whatever_its_name():
    arrays = {"__MACOSX/a": A, "__MACOSX/._b": B}
    assert_reads_as(npz(arrays), arrays)
    assert_reads_as(zipped({"folder/": npy(A), "a.npy": npy(B)}), {"folder/": A, "a": B})


def without_checksums(data, names, signatures):
    data = bytearray(data)
    for signature, crc_at, name_at in signatures:
        at = -1
        while (at := data.find(signature, at + 1)) >= 0:
            if data.startswith(names, at + name_at):
                data[at + crc_at : at + crc_at + 4] = bytes(4)
    return bytes(data)


def test_only_an_archive_with_no_checksums_at_all_goes_unchecked():
    data = pt(tensor(A)).replace(A.tobytes(), A[::-1].tobytes())
    listed, local = (b"PK\1\2", 16, 46), (b"PK\3\4", 14, 30)
    assert_refused(without_checksums(data, b"model/data/0", [listed, local]), "checksum mismatch")
    assert_refused(without_checksums(data, b"model/", [listed]), "checksum mismatch")
    assert_reads_as(without_checksums(data, b"model/", [listed, local]), A[::-1])


def test_verify_checks_members_that_no_tensor_uses(capsys):
    Path("a.pt").write_bytes(pt(tensor(A), note=b"hello").replace(b"hello", b"jello"))
    with pytest.raises(tl.FormatError, match="checksum mismatch in member 'model/note'"):
        tl.verify("a.pt")
    assert main(["verify", "a.pt"]) == 1


def flip_a_bit(path, position):
    """As a disk would, with no change to the file's time."""
    status = os.stat(path)
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, position)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), position)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


NOISE = np.random.default_rng(0).integers(0, 256, (300, 100), "u1")
TWICE = {
    "npz": npz({"a": NOISE}),
    "fortran": npz({"a": NOISE.T}),
    "deflated": npz({"a": NOISE}, np.savez_compressed),
    "deflated fortran": npz({"a": NOISE.T}, np.savez_compressed),
    "pt": pt({"a": tensor(NOISE)}),
    "tl": tl.dumps({"a": NOISE}),
}


@pytest.mark.parametrize("format", TWICE)
def test_every_whole_read_is_verified(format):
    Path("a").write_bytes(TWICE[format])
    with tl.open("a") as f:
        lazy = f["a"]
        strided = tl.empty(*lazy.shape, 2, "u1")[..., 0]
        reads = [lazy.read, lambda: lazy[:], lambda: np.asarray(lazy), lambda: lazy.read(strided)]
        assert all(sorted(read().tobytes()) == sorted(NOISE.tobytes()) for read in reads)
        flip_a_bit("a", 15_000)
        for read in reads:
            with pytest.raises(tl.FormatError, match=r"\['a'\]"):
                read()


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_each_view_of_a_large_storage_is_verified_without_a_pass_over_it_all(rng):
    storage = Storage(np.frombuffer(rng.randbytes(8 * MIB + 4), "i4"))
    starts = [*range(0, storage.array.size - 70_000, 70_001), storage.array.size - 70_000]
    data = pt([view(storage, start, (70_000,), (1,)) for start in starts])
    Path("a.pt").write_bytes(data)
    with tl.open("a.pt") as f:
        before = bytes_read()
        for lazy, start in zip(f, starts, strict=True):
            assert_same(lazy.read(), storage.array[start : start + 70_000])
        assert bytes_read() - before < 4 * len(data)
        flip_a_bit("a.pt", data.index(storage.array[starts[9] :][:4].tobytes()))
        with pytest.raises(tl.FormatError, match=r"checksum mismatch in \[9\]"):
            f[9].read()
        assert f[20].read().size == 70_000


@pytest.mark.parametrize("command", ["load", "convert"])
def test_a_file_overwritten_while_it_is_read_is_refused(monkeypatch, command):
    np.save("a.npy", A)
    os.utime("a.npy", (0, 0))
    real_pread = os.pread

    def pread(*arguments):
        data = real_pread(*arguments)
        np.save("a.npy", A.astype("i8"))
        return data

    monkeypatch.setattr(os, "pread", pread)
    if command == "load":
        with pytest.raises(tl.FormatError, match="has changed"):
            tl.load("a.npy")
    else:
        assert main(["convert", "a.npy", "out.tl"]) == 1
        assert os.listdir() == ["a.npy"]
