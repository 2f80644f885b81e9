"""What can be saved, and what comes back."""

import collections
import enum
import threading
from pathlib import Path

import numpy as np
import pytest
import reference_format
from support import MIB, assert_same, assert_same_tree, random_array, random_tree, run_python

import tensorlib as tl


def round_trip(obj):
    return tl.loads(tl.dumps(obj))


@pytest.mark.parametrize("compression", [None, "zstd", ("zstd", 5)])
def test_random_trees_come_back_and_follow_the_specification(rng, compression):
    for _ in range(300):
        tree = random_tree(rng)
        metadata = rng.choice([None, {}, {"step": "1", "é": ""}])
        tl.save(tree, "a.tl", metadata=metadata, compression=compression)
        data = Path("a.tl").read_bytes()
        assert data == tl.dumps(tree, metadata=metadata, compression=compression)
        assert tl.verify("a.tl") is None
        assert_same_tree(tl.load(Path("a.tl")), tree)
        by_the_book, found_metadata = reference_format.read(data)
        assert_same_tree(tl.loads(data), by_the_book)
        assert found_metadata == (metadata or {})


def test_blocks_that_straddle_write_chunks_have_the_specified_checksums(rng, threads):
    tree = [random_array(rng, (3,), "u1"), random_array(rng, (301, 131), "c16").T, b"x" * 300_000]
    assert_same_tree(tl.loads(tl.dumps(tree)), reference_format.read(tl.dumps(tree))[0])


def test_large_and_many_tensors_give_the_same_bytes_by_every_route(rng, threads):
    big = random_array(rng, (1201, 1003), "f8")
    tree = [big, big.T, big[::-3, 5::2], np.broadcast_to(big[0], (300, 1003))]
    tree += [random_array(rng, (rng.randrange(3000),), "i2") for _ in range(2000)]
    tl.save(tree, "a.tl")
    data = Path("a.tl").read_bytes()
    tl.set_num_threads(2)
    assert data == tl.dumps(tree)
    tl.set_num_threads(threads)
    assert_same_tree(tl.load("a.tl"), tree)
    assert_same_tree(tl.loads(data), tree)


def test_only_visible_elements_are_written():
    secret = tl.full(250_000, 1234.5)
    secret[:3] = [1, 2, 3]
    data = tl.dumps(secret[:3])
    assert len(data) < 100
    assert secret[-1].tobytes() not in data
    assert round_trip(tl.arange(6).reshape(2, 3)[:, 0]).tolist() == [0, 3]


def test_padding_shows_no_recycled_memory():
    tree = [tl.ones(65, "u1") for _ in range(5000)]
    tl.full(600_000, 255, "u1")
    tl.save(tree, "a.tl")
    assert b"\xff" * 8 not in Path("a.tl").read_bytes()


def test_the_same_view_is_stored_once_and_all_else_is_independent():
    w = tl.arange(10_000).reshape(100, 100)
    twins = {"a": w, "b": w, "c": w[...], "d": w.numpy()}
    assert len(tl.dumps(twins)) < 1.01 * w.nbytes
    loaded = round_trip(twins | {"T": w.T, "row": w[0], "copy": w.clone(), "bits": w.view("f8")})
    assert loaded["a"] is loaded["b"] is loaded["c"] is loaded["d"]
    for key in ("T", "row", "copy", "bits"):
        assert not tl.shares_memory(loaded[key], loaded["a"])
        assert loaded[key].is_contiguous()
        assert loaded[key].resize_(20_000).fill_(1).size == 20_000
    first, second = round_trip([w[:0]] * 2)
    assert first is not second


def test_ties_are_found_among_thousands_of_tensors():
    rows = list(tl.arange(10_000).reshape(5000, 2))
    loaded = round_trip(rows + [row[...] for row in rows])
    assert all(first is second for first, second in zip(loaded[:5000], loaded[5000:], strict=True))
    assert tl.stack(loaded[:5000]).flatten().tolist() == list(range(10_000))


def test_a_dict_emptied_while_it_is_saved_is_saved_as_it_was():
    class Emptying(list):
        def __iter__(self):
            tree.clear()
            return super().__iter__()

    tree = {"first": Emptying([1]), **{f"t{n}": tl.full(2, n) for n in range(100)}}
    expected = {"first": [1], **{f"t{n}": np.full(2, n) for n in range(100)}}
    assert_same_tree(tl.loads(tl.dumps(tree)), expected)
    assert not tree


def test_arrays_that_need_converting_stay_tied():
    swapped = np.arange(3, dtype=">i4")
    first, second, other = round_trip([swapped, swapped[:], swapped[::-1]])
    assert first is second
    assert (first.tolist(), other.tolist()) == ([0, 1, 2], [2, 1, 0])


def test_temporaries_that_would_reuse_an_address_are_not_tied():
    class Lazy(list):
        def __iter__(self):
            yield tl.full(4, self[0])

    loaded = round_trip([Lazy([n]) for n in range(50)] + [np.float32(n) for n in range(50)])
    assert [int(x[0][0]) for x in loaded[:50]] == [int(x) for x in loaded[50:]] == list(range(50))


def test_subclasses_come_back_as_their_base_type():
    ordered = type("Ordered", (collections.OrderedDict,), {})(a=1, b=2)
    ordered.move_to_end("a")
    Color, Point = enum.IntEnum("Color", "RED"), collections.namedtuple("Point", "x y")
    loaded = round_trip([ordered, {Color.RED: type("Text", (str,), {})("x")}, Point(Color.RED, 2)])
    assert_same_tree(loaded, [{"b": 2, "a": 1}, {1: "x"}, (1, 2)])


@pytest.mark.parametrize("name", ["a.tl", "a.pt"])
def test_a_counter_stays_a_counter(name):
    saved = {"milestones": collections.Counter([3, 6, 6]), "w": tl.ones(2)}
    tl.save(saved, name)
    assert_same_tree(tl.load(name), saved)
    with tl.open(name) as f:
        assert_same_tree(f["milestones"], saved["milestones"])


def test_keys_that_would_collide_on_loading_are_refused():
    class Unique(str):
        __hash__ = object.__hash__

    with pytest.raises(ValueError, match="key 'a' twice"):
        tl.dumps({Unique("a"): 1, Unique("a"): 2})


@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        (len, "it is a builtin_function"),
        (np.array(["a"]), "cannot hold"),
        # On macOS on Arm it is a float64.
        *[(np.longdouble(1), "it is a numpy.longdouble")] * (np.longdouble().itemsize > 8),
        (np.ma.masked_equal([1, 2], 1), "mask"),
        (
            {type("Key", (list,), {"__hash__": object.__hash__})(): 0},
            r"key \[\] would not be hashable",
        ),
    ],
)
def test_an_unsupported_leaf_is_named_with_its_path(leaf, words):
    with pytest.raises(TypeError, match=rf"\['model'\]\[1\]\[7\]: .*{words}"):
        tl.dumps({"model": [tl.ones(1), {7: leaf}]})


def test_cycles_and_deep_nesting_are_refused():
    cycle = {"layers": []}
    cycle["layers"].append(cycle)
    with pytest.raises(ValueError, match=r"\['layers'\]\[0\]: it contains itself"):
        tl.dumps(cycle)
    nested = 1
    for _ in range(256):
        nested = [nested]
    assert round_trip(nested) == nested
    with pytest.raises(ValueError, match="more than 256 deep"):
        tl.dumps([nested])


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "save",
    [
        "tl.save(x, 'a.tl')",
        "tl.save(x, 'a.pt')",
        "tl.dumps(x, compression='zstd')",
        "tl.Writer('a.tl')['key'] = x",
    ],
)
def test_sharing_that_would_pass_the_limit_is_refused_before_it_is_written_out(save):
    code = f"""
        import collections, functools
        from support import MIB, resident_bytes
        ways = [lambda x: [x, x], lambda x: (x, x), lambda x: collections.OrderedDict(a=x, b=x)]
        trees = [functools.reduce(lambda x, _: way(x), range(60), 1) for way in ways]
        before = resident_bytes()
        state = collections.OrderedDict()
        state._metadata = trees[0]
        large = ["a" * 100_000, 1 << 800_000, tl.Record("a" * 100_000)]
        for x in [*trees, state, *([one] * 20_000 for one in large)]:
            try:
                {save}
            except ValueError as error:
                assert "shared values" in str(error)
            else:
                sys.exit("saved")
        print((resident_bytes("VmHWM:") - before) // MIB)
    """
    assert int(run_python(code)) < 32
    assert not list(Path().iterdir())


def test_a_large_tree_may_share_its_parts_and_its_cycle_is_named_at_once():
    tree = {"rows": [[0.5] * 1000] * 1000, "text": "a" * 5 * MIB}
    assert round_trip(tree) == tree
    tree["parent"] = tree
    with pytest.raises(ValueError, match=r"\['parent'\]: it contains itself"):
        tl.dumps(tree)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("tl.save(t, 'a.pt', classes='a.B')", TypeError, "list of classes"),
        ("tl.save('a.tl', t)", TypeError, "object first"),
        ("tl.save(t, 3)", TypeError, "path or a binary file"),
        ("tl.save(t, 'a.tl', metadata={'step': 1})", TypeError, "'step': 1"),
        ("tl.save(t, 'a.tl', metadata='x')", TypeError, "dict of strings"),
        ("tl.save(t, 'a.tl', format='hdf5')", ValueError, "hdf5"),
        ("tl.save(t, 'a.tl', compression='gzip')", ValueError, "gzip"),
        ("tl.save(t, 'a.tl', compression=('zstd', 99))", ValueError, "levels"),
        ("tl.save({1: object()}, 'a.tl', compression='zstd')", TypeError, "object"),
        ("tl.load('a.tl', keys='weight')", TypeError, "list of keys"),
        ("tl.load('a.tl', framework='mlx')", ValueError, "mlx"),
        ("tl.loads(tl.dumps([t]), keys=[0])", TypeError, "holds a dict"),
        ("tl.loads(tl.dumps({'a': t}), keys=['b'])", KeyError, "b"),
        ("tl.save(t.bfloat16(), 'a.npy')", ValueError, r"\.tl"),
        ("tl.save(t.expand(2**59), 'a.tl')", ValueError, "limit"),
        ("tl.save(t, 'missing/a.tl')", FileNotFoundError, "missing/a.tl"),
        ("tl.save(t, '.')", IsADirectoryError, "directory"),
        ("tl.load('missing.tl')", FileNotFoundError, "missing.tl"),
        ("tl.load(tl.dumps(t))", TypeError, "loads"),
        ("tl.loads('a.tl')", TypeError, "bytes-like"),
    ],
)
def test_bad_arguments_are_named_and_create_nothing(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, {"tl": tl, "t": tl.ones(1)})
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["model", "model.ckpt", "é " + "x" * 240, b"\xff.tl"])
def test_the_name_is_never_changed(name):
    tl.save(1, name)
    assert tl.load(name) == 1
    assert len(list(Path().iterdir())) == 1


def test_loads_takes_any_buffer_and_keeps_no_hold_on_it():
    data = bytearray(tl.dumps(tl.arange(3)))
    loaded = [tl.loads(x) for x in (data, memoryview(b"x" + data)[1:], np.frombuffer(data, "u1"))]
    data.clear()
    for t in loaded:
        assert_same(t, np.arange(3))


def test_saving_while_another_thread_writes_gives_a_loadable_file():
    t, done = tl.zeros(4 * MIB, "u1"), threading.Event()

    def scribble():
        while not done.is_set():
            t.fill_(1).fill_(2)

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        for _ in range(20):
            tl.save(t, "a.tl")
            assert tl.load("a.tl").numpy().max() <= 2
    finally:
        done.set()
        writer.join()


@pytest.mark.unsanitized
def test_saving_and_verifying_take_little_memory():
    code = """
        from support import MIB, resident_bytes
        t = tl.ones(4000, 4000)
        before = resident_bytes()
        tl.save([t, t.T], "a.tl")
        tl.verify("a.tl")
        print((resident_bytes("VmHWM:") - before) // MIB)
    """
    assert int(run_python(code)) < 32
