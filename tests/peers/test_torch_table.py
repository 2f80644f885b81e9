"""Our DLPack exchange table against PyTorch's."""

import subprocess
from pathlib import Path

import pytest
import torch
from dlpack_abi import Table
from support import DTYPES, ROOT, assert_same, random_array

import tensorlib as tl

OURS, THEIRS = Table.of(tl.Tensor), Table.of(torch.Tensor)

# Our name for each struct and its fields, and that in dlpack.h.
STRUCTS = {
    ("dl_tensor", "DLTensor"): "data ndim shape strides byte_offset code=dtype.code "
    "bits=dtype.bits lanes=dtype.lanes device_type=device.device_type device_id=device.device_id",
    ("dl_legacy", "DLManagedTensor"): "tensor=dl_tensor context=manager_ctx deleter",
    ("dl_versioned", "DLManagedTensorVersioned"): "major=version.major minor=version.minor "
    "context=manager_ctx deleter flags tensor=dl_tensor",
    ("dl_table", "DLPackExchangeAPI"): "major=header.version.major minor=header.version.minor "
    "older=header.prev_api allocate=managed_tensor_allocator current_stream=current_work_stream "
    "managed_from_object=managed_tensor_from_py_object_no_sync "
    "managed_to_object=managed_tensor_to_py_object_no_sync "
    "borrow_from_object=dltensor_from_py_object_no_sync",
}


def test_our_declarations_agree_with_dlpack_h():
    claims = [
        "DL_MAJOR_VERSION == DLPACK_MAJOR_VERSION",
        "DL_MINOR_VERSION <= DLPACK_MINOR_VERSION",
    ]
    claims += ["DL_CPU == kDLCPU", "DL_CUDA_HOST == kDLCUDAHost", "DL_ROCM_HOST == kDLROCMHost"]
    claims += ["DL_READONLY == DLPACK_FLAG_BITMASK_READ_ONLY"]
    claims += ["DL_COPIED == DLPACK_FLAG_BITMASK_IS_COPIED"]
    for (ours, theirs), fields in STRUCTS.items():
        claims.append(f"sizeof({ours}) == sizeof({theirs})")
        for names in (field.split("=") for field in fields.split()):
            claims.append(f"offsetof({ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
    headers = [Path(torch.__file__).parent / "include/ATen/dlpack.h"]
    headers += [ROOT / "csrc/python/exchange/dlpack_abi.h"]
    lines = [f'#include "{header}"' for header in headers]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    Path("agree.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-w", "-fsyntax-only", "agree.c"], check=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_cross_between_the_two_tables(rng, dtype):
    t = tl.from_numpy(random_array(rng, (4, 5, 6), dtype))[1:, ::2].permute(2, 0, 1)
    p = THEIRS.adopt(OURS.export(t))
    assert (p.dtype, p.data_ptr()) == (getattr(torch, dtype.name), t.data_ptr())
    assert THEIRS.borrow(p).facts() == OURS.borrow(t).facts()
    back = OURS.adopt(THEIRS.export(p))
    assert_same(back, t)
    assert back.data_ptr() == t.data_ptr()


def test_each_library_takes_over_what_the_other_allocates():
    before = tl.memory_stats()["allocated"]
    p, t = THEIRS.adopt(OURS.allocate(2, 3)), OURS.adopt(THEIRS.allocate(2, 3))
    assert p.fill_(1).tolist() == t.fill_(1).tolist() == [[1] * 3] * 2
    assert tl.memory_stats()["allocated"] == before + 24
    del p
    assert tl.memory_stats()["allocated"] == before


def test_a_plain_tensor_or_parameter_is_imported_by_the_table(monkeypatch):
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    for p in (torch.ones(2), torch.nn.Parameter(torch.ones(2)), torch.ones(2).requires_grad_() * 1):
        assert tl.asarray(p).data_ptr() == tl.from_dlpack(p).data_ptr() == p.data_ptr()


def test_a_subclass_has_its_say():
    class Unwilling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.__dlpack__:
                raise BufferError("not for export")
            return super().__torch_function__(function, types, args, kwargs)

    with pytest.raises(BufferError, match="not for export"):
        tl.from_dlpack(torch.ones(2).as_subclass(Unwilling))


def test_shared_memory_outlives_a_parameter_that_is_given_other_memory():
    p = torch.nn.Parameter(torch.ones(1 << 24))
    t = tl.asarray(p)
    p.data = torch.zeros(1)
    assert t.all()
