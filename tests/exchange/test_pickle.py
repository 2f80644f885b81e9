import multiprocessing
import pickle

import numpy as np
import pytest
from support import DTYPES, assert_same, random_view

import tensorlib as tl

PROTOCOLS = [2, 3, 4, 5]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_any_tensor_comes_back_ordinary(rng, protocol):
    for _ in range(200):
        a = random_view(rng, rng.choice(DTYPES))
        a.flags.writeable = rng.random() < 0.5
        t = pickle.loads(pickle.dumps(tl.from_numpy(a), protocol))
        assert_same(t, a)
        assert (t.readonly, t.is_contiguous(), t.storage_nbytes) == (False, True, a.nbytes)
        view = t.view(-1)
        t.shrink_to_fit().resize_(a.size + 1000)
        assert_same(view, a.ravel())
        assert view.data_ptr() == t.data_ptr()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_only_visible_elements_are_pickled(protocol):
    rows = list(tl.ones(100, 100, tl.float32))
    assert len(pickle.dumps(rows, protocol)) < 43_000


def out_of_band(t):
    buffers = []
    return pickle.dumps(t, 5, buffer_callback=buffers.append), buffers


@pytest.mark.parametrize("dtype", ["f4", "bfloat16"])
def test_a_contiguous_tensor_goes_out_of_band_without_a_copy(dtype):
    t = tl.ones(300, 200, dtype)[100:]
    data, buffers = out_of_band(t)
    assert len(data) < 100
    back = pickle.loads(data, buffers=buffers)
    assert (back.shape, back.dtype, back.data_ptr()) == (t.shape, t.dtype, t.data_ptr())


def test_it_comes_back_over_the_buffer_it_is_given():
    t = tl.arange(4.0)
    data, _ = out_of_band(t)
    raw = t.tobytes()
    for given, shared, readonly in [
        (bytearray(raw), True, False),
        (memoryview(bytearray(raw)), True, False),
        (memoryview(bytearray(raw)).toreadonly(), True, True),
        (raw, False, False),
        (memoryview(bytearray(b"x" + raw))[1:], False, False),
    ]:
        back = pickle.loads(data, buffers=[given])
        assert_same(back, t)
        assert (tl.shares_memory(back, given), back.readonly) == (shared, readonly)


def test_a_buffer_of_the_wrong_size_is_refused():
    data, _ = out_of_band(tl.arange(4.0))
    with pytest.raises(ValueError, match=r"shape \(4,\) of float64 from 8 bytes"):
        pickle.loads(data, buffers=[bytearray(8)])


def test_the_stored_form_is_stable():
    stored = b"\x80\x03ctensorlib\n_from_pickle\nK\x02K\x01K\x02\x86C\x04\x01\x00\xff\xff\x87R."
    assert_same(pickle.loads(stored), np.array([[1, -1]], "i2"))
    with pytest.raises(ValueError, match="unknown dtype code 99"):
        pickle.loads(stored.replace(b"\nK\x02", b"\nKc"))


def transposed_copy(t):
    return t.T.contiguous()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_tensors_pass_through_multiprocessing(method, threads):
    t = tl.arange(1_000_000).reshape(1000, 1000)
    expected = transposed_copy(t)  # starts our pool before the fork
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_same(pool.apply_async(transposed_copy, (t,)).get(60), expected)
