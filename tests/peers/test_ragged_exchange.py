"""Ragged to and from Arrow, polars, pandas, Hugging Face datasets, PyTorch and JAX."""

import gc

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from ragged_rows import assert_same_rows, ragged_of, random_rows
from support import NUMPY_DTYPES, run_python

import tensorlib as tl

REAL_DTYPES = [dtype for dtype in NUMPY_DTYPES if dtype.kind != "c"]
ROWS = [[1, 2, 3], [], [4, 5]]


def random_arrow_rows(rng):
    return random_rows(rng, REAL_DTYPES, trailing=rng.choice([(), (), (3,), (2, 3)]))


def arrow_of(rng, rows):
    """Each level is a slice of a longer array."""
    values = rows.values.ravel()
    array = pa.array(np.concatenate([np.zeros(5, rows.dtype), values]))[5:]
    for width in reversed(rows.trailing):
        array = pa.FixedSizeListArray.from_arrays(array, width)
        array = pa.concat_arrays([pa.nulls(1, array.type), array])[1:]
    kind = rng.choice([pa.ListArray, pa.LargeListArray])
    return kind.from_arrays([0, *rows.offsets.tolist()], array)[1:]


def test_arrow_arrays_come_in_whole_sliced_and_chunked(rng):
    for _ in range(200):
        rows = random_arrow_rows(rng)
        array = arrow_of(rng, rows)
        assert_same_rows(tl.ragged(array), rows)
        start, stop = sorted(rng.choices(range(len(rows) + 1), k=2))
        assert_same_rows(tl.ragged(array[start:stop]), rows.pick(range(start, stop)))
        chunks = pa.chunked_array([array[:start], array[start:stop], array[stop:]])
        assert_same_rows(tl.ragged(chunks), rows)
        assert_same_rows(tl.ragged(chunks, "f8"), rows.pick(range(len(rows)), "f8"))
        assert_same_rows(tl.ragged(pa.chunked_array([], array.type)), rows.pick([]))


def test_arrow_and_polars_take_it(rng):
    for _ in range(100):
        rows = random_arrow_rows(rng)
        r = ragged_of(rng, rows)
        array = pa.array(r)
        array.validate(full=True)
        assert array.to_pylist() == pl.Series(r).to_list() == [row.tolist() for row in rows]
        assert_same_rows(tl.ragged(pl.Series(r)), rows)


def test_memory_is_shared_with_arrow_and_outlives_its_owner():
    before = pa.total_allocated_bytes()
    array = pa.array(ROWS)
    r, address = tl.ragged(array[2:]), array.values.buffers()[1].address
    assert (r.values.data_ptr(), r.values.readonly) == (address + 24, True)
    del array
    assert r.tolist() == [[4, 5]]
    assert pa.total_allocated_bytes() > before
    del r
    assert pa.total_allocated_bytes() == before

    values = tl.arange(5)
    array = pa.array(tl.Ragged(values, [0, 3, 5]))
    assert array.values.buffers()[1].address == values.data_ptr()
    assert tl.ragged(pl.Series(array)).values.data_ptr() == values.data_ptr()
    with pytest.raises(BufferError):
        values.resize_(10**6)
    del array
    gc.collect()
    values.resize_(10**6)


def test_polars_needs_no_pyarrow():
    code = """
        sys.modules["pyarrow"] = None
        import polars as pl
        print(pl.DataFrame({"a": tl.ragged(pl.Series([[1, 2], [3]]))[::-1]})["a"].to_list())
    """
    assert run_python(code) == "[[3], [1, 2]]"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[], []]),
        pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2))[1:],
        pa.array([[[1, 2]], [], [[3, 4], [5, 6]]]),
        pa.array([[None], None, [1]])[2:],
        pa.ListArray.from_arrays(
            [0, 2], pa.Array.from_buffers(pa.int64(), 2, [None, pa.py_buffer(bytes(range(17)))[1:]])
        ),
    ],
    ids=["no type", "fixed size", "even inner lists", "nulls outside", "misaligned"],
)
def test_other_arrow_layouts(column):
    assert tl.ragged(column).tolist() == column.to_pylist()


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (pa.chunked_array([[[1]], [[2], None]]), ValueError, "row 2 is null"),
        (pa.array([[0], [], [1], [2, None]])[1:], ValueError, "row 2 has a null"),
        (pa.array([[[1, 2]], [[3, 4], [5, None]]]), ValueError, "row 1 has a null"),
        (pa.array([[], [None]]), ValueError, "row 1 has a null"),
        (pl.Series([[1], None]), ValueError, "row 1 is null"),
        (pa.array([[[1, 2]], [[3]]]), ValueError, "row 1 has an inner list of 1"),
        (pa.array([1, 2]), TypeError, "plain numbers"),
        (pa.array([["a"]]), TypeError, "text"),
        (pa.table({"a": ROWS}), TypeError, "one of its columns"),
        (pa.array(ROWS, pa.list_view(pa.int8())), TypeError, "list view"),
        (pa.array([[1]], pa.list_(pa.timestamp("s"))), TypeError, "format 'tss:'"),
        (pa.ListArray.from_arrays([0, 1], pa.array([7]).dictionary_encode()), TypeError, "dictio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_ragged_cannot_hold_is_named(column, error, message):
    with pytest.raises(error, match=message):
        tl.ragged(column)


def test_a_dtype_that_arrow_lacks_is_named():
    with pytest.raises(TypeError, match="Arrow has no bfloat16"):
        pa.array(tl.ragged(ROWS, "bfloat16"))


def test_pandas_columns():
    for column in (pd.Series(ROWS), pd.Series(ROWS, dtype=pd.ArrowDtype(pa.list_(pa.int8())))):
        assert tl.ragged(column).tolist() == ROWS


def test_columns_of_datasets():
    r = tl.ragged(ROWS)
    dataset = datasets.Dataset.from_dict({"ids": pa.array(r)})
    assert tl.ragged(dataset["ids"]).values.data_ptr() == r.values.data_ptr()
    assert tl.ragged(dataset.with_format("torch").select([2, 0])["ids"]).tolist() == ROWS[::-2]
    doubled = dataset.with_transform(lambda batch: {"ids": [2 * row for row in batch["ids"]]})
    assert tl.ragged(doubled["ids"]).tolist() == [2 * row for row in ROWS]
    frames = [[[1.0, 2.0]], [[3.0, 4.0], [5.0, 6.0]]]
    features = datasets.Features({"x": datasets.Array2D((None, 2), "float32")})
    assert tl.ragged(datasets.Dataset.from_dict({"x": frames}, features)["x"]).tolist() == frames
    with pytest.raises(TypeError, match="row 0"):
        tl.ragged(dataset)


def test_jagged_tensors_go_both_ways(rng):
    for _ in range(40):
        rows = random_rows(rng, [np.dtype(name) for name in ("?", "i4", "f4", "bfloat16")])
        r = ragged_of(rng, rows)
        nested = r.to_torch()
        assert nested.layout == torch.jagged
        assert nested.offsets().tolist() == rows.offsets.tolist()
        assert_same_rows(tl.ragged(nested), rows)
        assert_same_rows(tl.loads(tl.dumps([nested]))[0], rows)
        assert_same_rows(tl.ragged(tl.loads(tl.dumps(r), framework="torch")), rows)


def test_a_jagged_tensor_shares_its_values_and_pads_to_its_longest_row():
    r = tl.ragged(ROWS, "f4")
    nested = r.to_torch()
    assert nested.to_padded_tensor(0.0).tolist() == r.padded().tolist()
    assert nested.values().data_ptr() == tl.ragged(nested).values.data_ptr() == r.values.data_ptr()
    back = tl.ragged(nested)
    nested.offsets()[1] = 99
    assert r.tolist() == back.tolist() == ROWS
    with pytest.raises(ValueError, match="pass the end"):
        tl.ragged(nested)


@pytest.mark.filterwarnings("ignore:.*prototype stage")
def test_other_nested_tensors():
    dense = torch.arange(12.0, requires_grad=True).reshape(3, 4)
    starts, lengths = torch.tensor([1, 0, 2]), torch.tensor([2, 0, 1])
    with_gaps = torch.nested.narrow(dense, 1, starts, lengths, layout=torch.jagged)
    assert tl.ragged(with_gaps).tolist() == [[1, 2], [], [10]]
    rows = [torch.ones(2, 3), torch.ones(1, 3)]
    assert tl.ragged(torch.nested.nested_tensor(rows)).lengths.tolist() == [2, 1]
    with pytest.raises(TypeError, match="transpose"):
        tl.ragged(torch.nested.nested_tensor(rows, layout=torch.jagged).transpose(1, 2))


def test_a_jagged_tensor_is_appended_and_restored_in_place():
    nested = tl.ragged(ROWS, "f4").to_torch()
    with tl.Writer("a.tl") as writer:
        writer.append("x", nested)
        writer.append("y", nested)
    target = torch.zeros_like(nested)
    restored = tl.load("a.tl", into={"x": target, "y": None})
    assert restored["x"] is target
    for same in restored.values():
        assert [row.tolist() for row in same.unbind()] == ROWS


def test_pytorch_loads_it_as_a_jagged_tensor():
    tl.save({"r": tl.ragged(ROWS)}, "a.pt")
    nested = torch.load("a.pt", weights_only=True)["r"]
    assert [row.tolist() for row in nested.unbind()] == ROWS
    torch.save(torch.nested.nested_tensor_from_jagged(torch.ones(9), torch.tensor([1, 3])), "b.pt")
    assert tl.load("b.pt").type_name.endswith("_rebuild_njt")


def test_it_stays_a_ragged_beside_jax():
    code = """
        r = tl.ragged([[1, 2], [3]])
        data = tl.dumps({"r": r, "w": tl.ones(1, "f4")})
        trees = [tl.loads(data, framework="jax")]
        trees.append(tl.loads(data, into={"r": None, "w": trees[0]["w"]}))
        print([(t["r"].tolist(), t["r"].dtype.name, hasattr(t["w"], "sharding")) for t in trees])
    """
    assert run_python(code) == str(2 * [([[1, 2], [3]], "int64", True)])
