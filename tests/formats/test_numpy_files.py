""".npy and .npz, and the zip archives that they and PyTorch files come in. NumPy is the oracle."""

import gzip
import io
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from every_way import (
    Pipe,
    assert_every_cut_is_refused,
    assert_not_held,
    assert_reads_as,
    assert_refused,
    native,
)
from foreign_files import npy, npy_with_header, npz, zipped
from support import (
    MIB,
    ML_DTYPES,
    NUMPY_DTYPES,
    assert_same,
    assert_same_tree,
    random_array,
    random_index,
    random_shape,
    random_view,
)

import tensorlib as tl
from tensorlib.io.formats import archives

A = np.arange(6.0).reshape(2, 3)


def random_stored(rng):
    a = random_array(rng, random_shape(rng), rng.choice(NUMPY_DTYPES))
    return a.astype(a.dtype.newbyteorder(rng.choice("<>")), order=rng.choice("CF"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_array_that_numpy_writes_is_read(rng, version):
    for _ in range(60):
        a = random_stored(rng)
        assert_reads_as(npy(a, version), a)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_archive_that_numpy_writes_is_read(rng, save):
    for _ in range(30):
        names = rng.sample(["a", "a.npy", "é/名", "", "arr_0"], rng.randint(0, 4))
        arrays = {name: random_stored(rng) for name in names}
        assert_reads_as(npz(arrays, save), arrays, can_map=save is np.savez or not arrays)


def test_what_is_written_is_what_numpy_writes(rng):
    for _ in range(300):
        a = random_view(rng, rng.choice(NUMPY_DTYPES))
        assert tl.dumps(a, format="npy") == npy(a)


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.parametrize(("size", "count"), [(MIB, 9), (0, 9), (300, 9), (MIB, 2)])
def test_numpy_reads_any_archive_that_is_written(rng, monkeypatch, compression, size, count):
    monkeypatch.setattr(archives, "_ZIP64_FROM", size)
    monkeypatch.setattr(archives, "_ZIP64_FROM_COUNT", count)
    for _ in range(10):
        arrays = {f"é{n}": random_view(rng, rng.choice(NUMPY_DTYPES)) for n in range(3)}
        tl.save(arrays, "a.npz", compression=compression)
        with np.load("a.npz") as archive:
            assert_same_tree({key: tl.tensor(a) for key, a in archive.items()}, arrays)
        data = tl.dumps(arrays, format="npz", compression=compression)
        assert Path("a.npz").read_bytes() == data
        assert_reads_as(data, arrays, can_map=compression is None)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_slices_of_any_layout_are_read_lazily(rng, save):
    a = random_array(rng, (30, 40, 50), "f4")
    arrays = {"c": a, "fortran": np.asfortranarray(a), "swapped": np.asfortranarray(a, ">f4")}
    with tl.open(io.BytesIO(npz(arrays, save))) as f:
        for key in 40 * list(arrays):
            index = random_index(rng, a.shape)
            assert_same(f[key][index], a[index])
        assert_same(f["swapped"][[7, 2, 7], ::3], a[[7, 2, 7], ::3])
        assert_same(f["swapped"].read(out=tl.empty(50, 40, 30, "f4").T), a)


def test_large_members_are_read_and_verified_on_several_threads(rng, threads):
    a = np.frombuffer(rng.randbytes(9 * MIB), "u4")
    arrays = {"a": a, "fortran": a[: MIB // 2].reshape(512, -1).T, "short": a[:1001]}
    data = bytearray(npz(arrays))
    assert_same_tree(tl.loads(data), arrays)
    data[5 * MIB] ^= 1
    assert_refused(data, r"checksum mismatch in \['a'\]$")


def test_a_large_deflated_member_is_sliced_through_a_temporary_file():
    a = np.zeros((20, MIB), "u1")
    a[:, 7] = range(20)
    with tl.open(io.BytesIO(zipped({"a.npy": npy(a)}, zipfile.ZIP_DEFLATED))) as f:
        assert f["a"][:, 7].tolist() == list(range(20))


def test_the_checksum_is_zlibs(rng):
    data = rng.randbytes(5000)
    for size in [*range(400), 4999]:
        a = np.frombuffer(data, "u1", size, 1)
        [member] = zipfile.ZipFile(io.BytesIO(tl.dumps({"a": a}, format="npz"))).infolist()
        assert zlib.crc32(npy(a)) == member.CRC


@pytest.mark.parametrize(
    "header",
    [
        '{"shape":(2,3),"fortran_order":False,"descr":"<f8"}',
        "{u'descr': u'=f8', u'fortran_order': False, u'shape': (2L, 3L), }  \n",
        "{ 'descr' : 'float64' ,\n'fortran_order' : False , 'shape' : ( 2 , 3 , ) }\0",
        "{'descr': 'd', 'fortran_order': False, 'shape': (2, 3)}" + " " * 70_000,
    ],
    ids=["compact", "python 2", "spaced", "long"],
)
def test_headers_are_read_as_other_writers_spell_them(header):
    assert_reads_as(npy_with_header(header, A.tobytes()), A)


def header(descr="'<f8'", order="False", shape="(2, 3)"):
    text = f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}"
    return npy_with_header(text, A.tobytes())


def with_field(data, signature, at, value, code="<I"):
    data = bytearray(data)
    struct.pack_into(code, data, data.index(signature) + at, value)
    return bytes(data)


def listed(data, at, value, code="<I"):
    return with_field(data, b"PK\1\2", at, value, code)


STORED = zipped({"a.npy": npy(A)})
DEFLATED = zipped({"a.npy": npy(A)}, zipfile.ZIP_DEFLATED)
NESTED = zipped({"a.npy": STORED, "b.npy": npy(A)}).replace(b"b.npy", b"a.npy")
BAD = {
    "version 4.0": b"\x93NUMPY\4\0" + bytes(100),
    "limit is 1 MiB": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    "header is damaged: .*__import__": header("__import__('os')"),
    "header is damaged: .*'fortran_order': 0": header(order="0"),
    r"header is damaged: .*2\.0": header(shape="(2.0, 3)"),
    r"header is damaged: .*\(\(\(": header(shape="(" * 100_000),
    "negative": header(shape="(-2, 3)"),
    "too big": header(shape=f"({2**62}, {2**62}, 0)"),
    "65 dimensions": header(shape=str((1,) * 65)),
    "cut short: it has 115 of": header(shape=f"({2**50},)")[:115],
    "member 'a.npy': .*reaches outside": zipped({"a.npy": npy(A)[:-1]}),
    "member 'a.npy': it is cut short": zipped({"a.npy": npy(A)[:20]}),
    "neither a .npz nor a PyTorch file": zipped({"word/document.xml": b""}),
    "uses bzip2": zipped({"a.npy": npy(A)}, zipfile.ZIP_BZIP2),
    "encrypted": listed(STORED, 8, 1, "<H"),
    "two members called 'a.npy'": NESTED,
    "same key": zipped({"a.npy": npy(A), "a": b""}),
    "overlap": listed(listed(STORED, 20, 200), 24, 200),
    "not where its directory says": listed(STORED, 42, 1),
    "lacks its ZIP64 sizes": listed(STORED, 24, 0xFFFFFFFF),
    "impossible size": listed(DEFLATED, 24, 2**31),
    "does not inflate to its recorded size of 176": listed(
        zipped({"a.npy": npy(A)[:-1]}, zipfile.ZIP_DEFLATED), 24, 176
    ),
    "does not inflate: invalid block type": with_field(DEFLATED, b"a.npy", 5, 7, "B"),
    "directory does not add up": with_field(STORED, b"PK\5\6", 10, 2, "<H"),
    "split zip": with_field(STORED, b"PK\5\6", 4, 1, "<H"),
    "beyond its array": zipped({"a.npy": npy(A) + bytes(2 * MIB)}, zipfile.ZIP_DEFLATED),
    "inflates too much": zipped({"a.npy": npy(A), "b": bytes(5 * MIB)}, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_refused_with_its_cause(words):
    assert_refused(BAD[words], words)


FIELDS = [("a", "i4", 2), ("it's (2)", [("b", "U3"), ("c", "M8[s]", (2, 3))]), (("t", "d"), "?")]
NOT_HELD = {
    "datetime dtype <M8": np.zeros(3, "M8[s]"),
    r"structured dtype \[\('a', '<i4', \(2,\)\)": np.zeros(2, FIELDS),
    "structured dtype .*V": np.zeros(2, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    "structured dtype with objects": np.zeros(2, [("a", "u1"), ("b", "O")]),
    "raw dtype <V2": np.zeros(1, ML_DTYPES[0]),
    "dtype <f16": np.zeros(2, np.longdouble),
}


@pytest.mark.parametrize("words", NOT_HELD)
def test_a_dtype_that_is_not_held_is_refused_by_load_and_still_verified(words):
    data = npy(NOT_HELD[words])
    for wrap in (bytes, lambda member: zipped({"a.npy": member})):
        assert_not_held(wrap(data), words)
        assert_refused(wrap(data[:-1]), "cut short")
        assert_refused(wrap(data + b"?"), "1 stray bytes")


def test_a_dtype_of_unknown_size_is_named():
    assert_not_held(header("'f4,f4'"), "dtype f4,f4")


def test_a_member_never_inflates_beyond_its_recorded_size():
    bomb = zipped({"a.npy": npy(A) + bytes(10 * MIB)}, zipfile.ZIP_DEFLATED)
    assert_refused(listed(bomb, 24, len(npy(A))), "does not inflate to its recorded size")


@pytest.mark.parametrize("data", [npy(A), STORED, DEFLATED], ids=["npy", "stored", "deflated"])
def test_every_truncation_is_refused(data):
    assert_every_cut_is_refused(data)


@pytest.mark.parametrize("good", [STORED, DEFLATED], ids=["stored", "deflated"])
def test_no_changed_byte_of_an_archive_changes_its_tensors_unnoticed(good):
    refused = 0
    for position in range(len(good)):
        data = bytearray(good)
        data[position] ^= 4
        try:
            assert_same_tree(tl.loads(data), {"a": A})
        except tl.FormatError:
            refused += 1
    assert refused > len(good) // 2


def test_a_lazy_read_of_a_whole_member_is_verified():
    with tl.open(io.BytesIO(STORED.replace(A.tobytes(), A[::-1].tobytes()))) as f:
        for out in (None, tl.empty(3, 2).T):
            with pytest.raises(tl.FormatError, match=r"checksum mismatch in \['a'\]"):
                f["a"].read(out)


def test_a_dtype_that_is_not_held_spoils_only_its_own_member():
    Path("a.npz").write_bytes(npz({"names": np.zeros(1, "M8[s]"), "a": A}))
    assert_same(tl.load("a.npz", keys=["a"])["a"], A)
    with tl.open("a.npz") as f:
        assert "names" in f
        assert_same(f["a"][1], A[1])
        with pytest.raises(tl.FormatError, match=r"a.npz: \['names'\] has the datetime dtype"):
            f["names"]


def test_an_archive_may_have_what_zip_tools_add():
    file = io.BytesIO(b"before")
    file.seek(6)
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = b"a comment"
        for name, data in [("d/", b""), ("d/a.npy", npy(A)), ("__MACOSX/._a", b"?"), ("n", b"x")]:
            archive.writestr(name, data)
    file.seek(6)
    assert_same_tree(tl.load(file), {"d/a": A, "n": b"x"})


def test_arrays_follow_each_other_in_a_stream():
    arrays = [A, A.T.astype(">i2"), np.array(True)]
    data = b"".join(map(npy, arrays))
    for file in (io.BytesIO(data), Pipe(data), gzip.open(io.BytesIO(gzip.compress(data)))):  # noqa: SIM115
        for a in arrays:
            assert_same(tl.load(file), native(a))
        with pytest.raises(EOFError):
            tl.load(file)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_mapping_shows_the_file_and_never_writes_to_it(name):
    a = np.zeros((4, 1000), "u1", order="F")
    a[1, 0] = 77
    tl.save({"a": a} if name == "a.npz" else a, name)
    loaded = tl.load(name, mmap=True)
    t = loaded["a"] if name == "a.npz" else loaded
    with open(name, "r+b", buffering=0) as file:
        file.seek(file.read().index(a.tobytes("F")))
        file.write(b"\5")
    assert (t[0, 0], t[1, 0], t.strides) == (5, 77, a.strides)
    before = Path(name).read_bytes()
    t.fill_(9)
    assert Path(name).read_bytes() == before
