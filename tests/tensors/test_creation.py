import collections
import inspect
import weakref

import numpy as np
import pytest
from support import DTYPES, NUMPY_DTYPES, assert_same, random_view, run_python

import tensorlib as tl


@pytest.mark.parametrize(
    "call",
    [
        "zeros((2, 3))",
        "zeros([2, 0], 'i2')",
        "zeros(())",
        "ones(3, dtype=complex)",
        "ones(np.array([2, 2]), bool)",
        "ones(np.int8(2), None)",
        "full((2, 3), 7)",
        "full(2, True)",
        "full((2, 3), [1, 2, 3], 'f2')",
        "full(2, np.float32(1.5))",
        "arange(5)",
        "arange(stop=3)",
        "arange(2, 1)",
        "arange(1, 2, 0.1)",
        "arange(9, 0, -2, 'u1')",
        "linspace(0, 1, 7)",
        "linspace(0, 10, 4, endpoint=False, dtype='i4')",
        "eye(3)",
        "eye(2, 5, 2, 'i1')",
        "eye(4, 3, k=-2)",
        "eye(2, k=5)",
        "eye(0)",
        "zeros_like([[1, 2]])",
        "ones_like(np.ones(2, 'f4'), dtype='i8')",
        "full_like([1, 2], 2.7)",
        "zeros_like([1], shape=(2, 2))",
        "array([[1, 2.5]])",
        "array(3)",
        "array([])",
        "array(range(3), 'f4')",
        "array([2**63])",
        "asarray(collections.deque([1, 2]))",
        "asarray(np.array([1, 2.5], object), 'f4')",
    ],
)
def test_creation_matches_numpy(call):
    names = {"np": np, "tl": tl, "collections": collections}
    assert_same(eval(f"tl.{call}", names), eval(f"np.{call}", names))


def test_a_shape_may_be_separate_integers_followed_by_a_dtype():
    for t in (tl.empty(2, 3, tl.int8), tl.empty(2, 3, dtype="i1", device="cpu")):
        assert (t.shape, t.dtype) == ((2, 3), np.int8)
        assert_same(t.new_ones(2, 1), np.ones((2, 1), "i1"))
        assert_same(t.new_zeros((1,), dtype="f4"), np.zeros(1, "f4"))
        assert_same(t.new_full((2,), 5), np.full(2, 5, "i1"))
        assert t.new_empty(4).dtype == tl.empty_like(t).dtype == np.int8


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype_is_numpys_object_and_can_be_built_from_elements(dtype):
    assert getattr(tl, dtype.name) == dtype
    t = tl.ones(2, dtype.name)
    assert_same(t, np.ones(2, dtype))
    assert_same(tl.tensor([t[0], t[1]]), t)
    assert_same(tl.tensor([t, t]), np.ones((2, 2), dtype))
    assert_same(tl.tensor([t[0], 1], dtype), t)


def test_importing_loads_no_optional_library():
    code = """
        print(sorted({"ml_dtypes", "torch"} & set(sys.modules)))
        print(tl.loads(tl.dumps(tl.ones(1, "bfloat16"))).tolist(), tl.bfloat16)
    """
    assert run_python(code).splitlines() == ["[]", "[1.0] bfloat16"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("tl.empty(-1)", ValueError, "negative"),
        ("tl.empty(2**62, 4)", ValueError, "too big"),
        ("tl.empty(0, 2**62, 2**62)", ValueError, "too big"),
        ("tl.empty(2**64)", ValueError, "too big"),
        ("tl.empty(2**50)", MemoryError, "cannot allocate"),
        ("tl.zeros(2**63 - 1, 'u1')", MemoryError, "cannot allocate"),
        ("tl.ones(1).expand(2**55).clone()", MemoryError, "cannot allocate"),
        ("tl.empty(2.5)", TypeError, "float"),
        ("tl.empty(True)", TypeError, "bool"),
        ("tl.empty('3')", TypeError, "str"),
        ("tl.empty()", TypeError, "shape"),
        ("tl.empty(2, 'f4', dtype='f4')", TypeError, "multiple values"),
        ("tl.empty(2, object)", TypeError, "cannot hold"),
        ("tl.empty(2, 'M8[s]')", TypeError, "cannot hold"),
        ("tl.empty(2, dtype='i4,i4')", TypeError, "cannot hold"),
        ("tl.empty(2, '>f4')", TypeError, "byte order"),
        ("tl.empty(2, device='cuda')", ValueError, "'cpu'"),
        ("tl.arange(2, device='cuda')", ValueError, "'cpu'"),
        ("tl.arange(2, dtype=object)", TypeError, "cannot hold"),
        ("tl.eye(-1)", ValueError, "negative"),
        ("tl.tensor(['a'])", TypeError, "cannot hold"),
        ("tl.tensor([None])", TypeError, "cannot hold"),
        ("tl.tensor([[1], [2, 3]])", ValueError, "inhomogeneous"),
        ("tl.tensor(300, 'u1')", OverflowError, "300"),
        ("tl.full((2, 2), [1, 2, 3])", ValueError, "broadcast"),
        ("tl.Tensor([1])", TypeError, "tensorlib.tensor"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        eval(call)


def test_facts_and_values_match_numpys(rng):
    for _ in range(300):
        a = random_view(rng, rng.choice(DTYPES))
        t = tl.from_numpy(a)
        for name in ("shape", "strides", "ndim", "size", "dtype", "itemsize", "nbytes", "device"):
            assert getattr(t, name) == getattr(a, name)
        assert (t.dim(), t.numel(), t.data_ptr()) == (a.ndim, a.size, a.ctypes.data)
        assert (t.tolist(), t.tobytes(), t.tobytes("F")) == (
            a.tolist(),
            a.tobytes(),
            a.tobytes("F"),
        )
        assert str(t) == f"{t}" == str(a)
        assert repr(t).split()[0].startswith("tensor(")
        assert "".join(repr(t).split())[6:] == "".join(repr(a).split())[5:]


def test_repr_lines_up_and_summarises():
    assert repr(tl.arange(4, dtype="f4").reshape(2, 2)) == (
        "tensor([[0., 1.],\n        [2., 3.]], dtype=float32)"
    )
    assert "..." in repr(tl.zeros(1).expand(10**12))


@pytest.mark.parametrize("dtype", [d for d in NUMPY_DTYPES if d.kind in "iuf"], ids=str)
def test_a_scalar_converts_as_numpys_does(dtype):
    a = np.array([41.75]).astype(dtype)
    for convert in (int, float, complex, bool, round, "{:>7.2f}".format, str):
        assert convert(tl.from_numpy(a)[0]) == convert(a[0])
    assert_same(round(tl.from_numpy(a)[0], -1), round(a[0], -1))


def test_only_one_element_is_a_number():
    t = tl.arange(4).reshape(2, 2)
    assert (t[:1, 1:].item(), t.item(3), t.item(1, 0), [5, 6][t[0, 1]]) == (1, 3, 2, 6)
    for call, error in [(bool, ValueError), (tl.Tensor.item, ValueError), (int, TypeError)]:
        with pytest.raises(error, match=r"shape \(2, 2\)"):
            call(t)
    with pytest.raises(TypeError, match="float64"):
        range(tl.tensor(1.0))


def test_tensors_are_unhashable_but_can_be_weakly_referenced():
    t = tl.ones(1)
    with pytest.raises(TypeError, match="unhashable"):
        hash(t)
    reference = weakref.ref(t)
    assert reference() is t
    del t
    assert reference() is None


def test_every_public_function_and_method_has_a_docstring_and_a_signature():
    members = [getattr(tl, name) for name in tl.__all__]
    members += [getattr(tl.Tensor, name) for name in dir(tl.Tensor) if name[0] != "_"]
    for member in filter(inspect.isroutine, members):
        assert member.__doc__, member
        assert isinstance(inspect.signature(member), inspect.Signature)


def test_tensors_in_lists_keep_their_dtype_and_have_their_range_checked():
    half = tl.tensor([1.5, 2], "bfloat16")
    assert_same(tl.tensor([(half[0], half[1]), half]), np.stack([half.numpy()] * 2))
    for dtype in ("i1", "u1"):
        with pytest.raises(OverflowError, match="300"):
            tl.tensor([tl.tensor(300)], dtype)


def test_a_list_that_contains_itself_is_refused_at_once():
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="nested deeper"):
        tl.tensor(endless)
