"""What PyTorch and transformers find in shards and in converted files."""

import os

import fsspec
import pytest
import torch
import transformers
from support import assert_same_tree

import tensorlib as tl
from tensorlib.cli import main


def tiny_model(seed):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=64, n_positions=8, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config).eval()


def assert_same_state(found, expected):
    assert set(found) == set(expected)
    for key, t in expected.items():
        assert found[key].dtype == t.dtype
        assert torch.equal(found[key], t), key


def assert_folder_holds(model, **options):
    loaded, problems = type(model).from_pretrained("m", output_loading_info=True, **options)
    assert not any(problems.values())
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert_same_state(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_from_pretrained_reads_a_first_save_and_one_over_it(name):
    for seed in (1, 2):
        model = tiny_model(seed)
        tl.save(model.state_dict(), f"m/{name}.index.json", max_shard_size="8kB")
        model.config.save_pretrained("m")
        assert len(os.listdir("m")) > 4
        assert_folder_holds(model)


def test_the_shards_of_save_pretrained_are_cast_in_place():
    model, index = tiny_model(0), "m/model.safetensors.index.json"
    model.save_pretrained("m", max_shard_size="8kB")
    assert main(["convert", index, index, "--dtype", "bfloat16"]) == 0
    assert len([name for name in os.listdir("m") if name.endswith(".safetensors")]) == 1
    assert_folder_holds(model.bfloat16(), dtype=torch.bfloat16)


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_a_whole_model_flattens_to_its_state_dict(capsys, is_zip):
    nn = torch.nn
    shared = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(shared, nn.BatchNorm1d(2), shared, nn.LSTM(2, 2), nn.ReLU())
    model.register_buffer("cache", torch.ones(1), persistent=False)
    model.register_buffer("absent", None)
    model.register_module("no_module", None)
    model.plain, model[1].cycle = torch.ones(1), [model]
    torch.save(model, "whole.pt", _use_new_zipfile_serialization=is_zip)
    for target in ("flat.safetensors", "flat.pt"):
        assert main(["convert", "whole.pt", target, "--flatten"]) == 0
        assert_same_state(tl.load(target, framework="torch"), model.state_dict())
    state = torch.load("flat.pt", weights_only=True)
    assert list(state) == list(model.state_dict())
    assert state["0.weight"] is state["2.weight"]
    assert capsys.readouterr().err == ""
    assert main(["convert", "whole.pt", "whole.pt", "--flatten"]) == 1
    assert "would lose all of a model" in capsys.readouterr().err


def test_a_whole_model_flattens_also_within_a_tree_and_after_a_pass_through_tl():
    model = tiny_model(0)
    model.register_buffer("cache", torch.ones(1), persistent=False)
    torch.save({"net": model, "step": 1}, "whole.pt")
    assert main(["convert", "whole.pt", "whole.tl"]) == 0
    options = ["--flatten", "--drop", "step", "--rename", "net.="]
    assert main(["convert", "whole.tl", "m/model.safetensors.index.json", *options]) == 0
    model.config.save_pretrained("m")
    assert_folder_holds(model)


def test_shards_at_a_url_replace_the_old_ones_or_leave_them():
    memory, index = fsspec.filesystem("memory"), "memory://sharded/m/model.safetensors.index.json"
    try:
        for value in (1, 2):
            tree = {"a": tl.full(9, value), "b": tl.full(9, -value)}
            tl.save(tree, index, max_shard_size=1)
            with pytest.raises(ValueError, match="complex128"):
                tl.save({"a": tl.ones(9), "b": tl.ones(9, "c16")}, index, max_shard_size=1)
            assert_same_tree(tl.load(index), tree)
            assert len(memory.find("/sharded")) == 3
        assert main(["convert", index, "local.tl"]) == main(["convert", index, index]) == 0
        assert main(["diff", index, "local.tl"]) == 0
        assert len(memory.find("/sharded")) == 2
    finally:
        memory.rm("/sharded", recursive=True)
