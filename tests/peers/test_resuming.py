"""Real training runs that are killed and resumed, and real objects that are restored in place."""

import argparse
import collections
import datetime
import decimal
import errno
import os
import subprocess
import sys
import time
import uuid
import zoneinfo
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, python_command, run_python
from torch import nn

import tensorlib as tl

GPT = """
import torch, transformers
torch.manual_seed(0)
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 1, 9)
data = np.random.default_rng(0)
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "data": data}
state |= {"rng": None, "step": 0}
with tl.Checkpoints(os.environ["RUN"], keep=1) as checkpoints:
    if checkpoints.latest is not None:
        state = checkpoints.restore(into=state)
        torch.set_rng_state(state["rng"])
    for step in range(state["step"], 5):
        tokens = torch.from_numpy(data.integers(50_000, size=(1, 8)))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step(), optimizer.zero_grad(), scheduler.step()
        if os.environ["RUN"] != "whole" or step == 4:
            checkpoints.save(step + 1, state | {"rng": torch.get_rng_state(), "step": step + 1})
        print(step, flush=True)
"""

JAX = """
import jax, jax.numpy as jnp, optax
solver = optax.chain(optax.clip(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 200)))
params = {"w": jnp.ones((8, 8)), "b": jnp.zeros(8, jnp.bfloat16)}
state = {"params": params, "solver": solver.init(params), "key": jax.random.key(0), "step": 0}

@jax.jit
def update(params, moments, key):
    key, used = jax.random.split(key)
    x = jax.random.normal(used, (4, 8))
    grads = jax.grad(lambda p: ((x @ p["w"] + p["b"] - x) ** 2).mean())(params)
    changes, moments = solver.update(grads, moments, params)
    return optax.apply_updates(params, changes), moments, key

with tl.Checkpoints(os.environ["RUN"], keep=1) as checkpoints:
    if checkpoints.latest is not None:
        state = checkpoints.restore(into=state)
    for step in range(state["step"], 200):
        params, moments, key = update(state["params"], state["solver"], state["key"])
        state = {"params": params, "solver": moments, "key": key, "step": step + 1}
        checkpoints.save(step + 1, state)
        print(step, flush=True)
"""

LIGHTNING = """
import argparse, glob, pathlib, lightning, torch, tensorlib.lightning

class Model(lightning.LightningModule):
    def __init__(self, options):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))

    def on_load_checkpoint(self, checkpoint):
        assert checkpoint["hyper_parameters"]["options"].out == pathlib.Path("a")

    def training_step(self, x):
        return (self.net(x) - x).square().mean()

    def on_train_epoch_start(self):
        print(self.current_epoch, flush=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 30])]

run, options = os.environ["RUN"], argparse.Namespace(out=pathlib.Path("a"))
trainer = lightning.Trainer(
    max_epochs=60, logger=False, enable_progress_bar=False, enable_model_summary=False,
    callbacks=lightning.pytorch.callbacks.ModelCheckpoint(run, "{epoch:02}"),
    plugins=[tensorlib.lightning.CheckpointIO()],
)
x = np.random.default_rng(0).random((16, 4), np.float32)
loader = tl.batches(x, 4, shuffle=True, seed=1, framework="torch")
trainer.fit(Model(options), loader, ckpt_path=max(glob.glob(f"{run}/*"), default=None))
trainer.save_checkpoint("final.ckpt")
model = Model.load_from_checkpoint("final.ckpt", weights_only=False)
tl.save([model, trainer.optimizers[0]], f"{run}.tl")
"""


def train(code, run, kill_after=None, delay=0):
    """Returns the first step that it printed."""
    environment = os.environ | {"RUN": run, "OMP_NUM_THREADS": "1"}  # OpenMP crawls on busy cores
    with subprocess.Popen(python_command(code), stdout=subprocess.PIPE, env=environment) as process:
        first = int(process.stdout.readline())
        if kill_after is None:
            process.stdout.read()
        else:
            for _ in range(kill_after):
                process.stdout.readline()
            time.sleep(delay)
            process.kill()
    assert process.returncode == (0 if kill_after is None else -9)
    return first


def test_distilgpt2_ends_as_if_it_had_never_been_killed(rng):
    train(GPT, "whole")
    starts = [train(GPT, "killed", 1, rng.random() * 0.3) for _ in range(2)]
    starts.append(train(GPT, "killed"))
    assert 0 == starts[0] < starts[1] < starts[2]
    name = "step-00000005.tl"
    assert subprocess.call(["cmp", f"whole/{name}", f"killed/{name}"]) == 0
    assert os.listdir("killed") == [name]


def test_so_does_a_run_of_jax_and_optax(rng):
    train(JAX, "whole")
    train(JAX, "killed", 20, rng.random() * 0.01)
    assert train(JAX, "killed") >= 20
    name = "step-00000200.tl"
    assert Path("whole", name).read_bytes() == Path("killed", name).read_bytes()


def test_so_does_a_run_of_lightning(rng):
    train(LIGHTNING, "whole")
    train(LIGHTNING, "killed", 8, rng.random() * 0.01)
    assert train(LIGHTNING, "killed") >= 7
    assert Path("whole.tl").read_bytes() == Path("killed.tl").read_bytes()
    assert os.listdir("whole") == ["epoch=59.ckpt"]


def fit_with_lightning(plugin, after_step=lambda: None, **options):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(1, 1)

        def training_step(self, x):
            self.log("score", -float(self.global_step))
            return self.net(x).sum()

        def on_train_batch_start(self, *_):
            after_step()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    saver = lightning.pytorch.callbacks.ModelCheckpoint("run", every_n_train_steps=1, **options)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_steps=4, callbacks=saver, plugins=[plugin], **quiet)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(9, 1)))


@pytest.fixture
def slow_disk(monkeypatch):
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (time.sleep(0.1), fsync(descriptor)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("slow_disk")
def test_lightning_trains_on_unless_it_needs_the_file():
    from tensorlib.lightning import CheckpointIO

    seen = []
    fit_with_lightning(CheckpointIO(), lambda: seen.append(len(list(Path().glob("run/*")))))
    assert (seen[:2], os.listdir("run")) == ([0, 0], ["epoch=0-step=4.ckpt"])
    fit_with_lightning(CheckpointIO(), filename="best", monitor="score", save_top_k=3)
    assert len(list(Path("run").glob("best*"))) == 3
    link, seen = Path("run/last.ckpt"), []
    fit_with_lightning(CheckpointIO(), lambda: seen.append(link.exists()), save_last="link")
    assert seen == [False, True, True, True]


@pytest.mark.filterwarnings("ignore")
def test_lightning_keeps_the_old_checkpoint_if_the_new_one_fails(monkeypatch):
    from tensorlib.lightning import CheckpointIO

    def fail(descriptor):
        time.sleep(0.1)
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk():
        plugin.wait()
        if list(Path().glob("run/*")):
            monkeypatch.setattr(os, "fsync", fail)

    plugin = CheckpointIO(compression=None)
    with pytest.raises(OSError, match="No space"):
        fit_with_lightning(plugin, fill_the_disk)
    assert os.listdir("run") == ["epoch=0-step=1.ckpt"]
    assert torch.load("run/epoch=0-step=1.ckpt")["global_step"] == 1
    plugin.save_checkpoint({"step": 3}, "memory://lightning/a.ckpt")
    assert plugin.load_checkpoint("memory://lightning/a.ckpt") == {"step": 3}


def test_the_example_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/resume.py"], text=True)
    assert "resumed from step" in output
    assert "bit for bit" in output


def stepped(width=3, kind=torch.optim.AdamW, steps=1):
    model = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Linear(width, width))
    model[2].weight = model[0].weight
    optimizer = kind(model.parameters())
    for _ in range(steps):
        model(torch.randn(4, width)).square().sum().backward()
        optimizer.step()
    return {"model": model, "optimizer": optimizer}


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adafactor, torch.optim.SGD])
@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize("format", ["tl", "pt"])
def test_a_model_and_its_optimizer_keep_their_memory(kind, steps, format):
    saved, into = stepped(kind=kind, steps=2), stepped(kind=kind, steps=steps)
    tensors = [*into["model"].parameters()]
    tensors += [t for state in into["optimizer"].state.values() for t in state.values()]
    before = [t.clone() for t in tensors]
    assert tl.loads(tl.dumps(saved, format=format), into=into) == into
    assert tl.dumps(into) == tl.dumps(saved)
    assert not any(map(torch.equal, tensors, before))


def test_the_wrong_model_or_optimizer_changes_nothing():
    data, into = tl.dumps(stepped(3)), stepped(4, steps=0)
    before = tl.dumps(into)
    with pytest.raises(ValueError, match=r"(?s)\['0.weight'\].*\['exp_avg'\] has shape \(3, 3\)"):
        tl.loads(data, into=into)
    assert tl.dumps(into) == before
    other = torch.optim.AdamW([nn.Parameter(torch.ones(1))])
    with pytest.raises(ValueError, match=r"groups of \[5\] parameters in the file, but \[1\]"):
        tl.loads(data, into={"optimizer": other}, strict=False)
    with pytest.raises(ValueError, match="so it is no SGD's"):
        tl.loads(data, into=stepped(kind=torch.optim.SGD))
    with pytest.raises(ValueError, match="meta device"):
        tl.loads(data, into={"model": stepped()["model"].to("meta")}, strict=False)


def test_a_file_without_the_second_name_of_a_tied_weight_is_whole():
    saved, model = stepped()["model"], stepped()["model"].to(torch.bfloat16)
    tl.save({k: t for k, t in saved.state_dict().items() if k != "2.weight"}, "a.safetensors")
    assert tl.load("a.safetensors", into=model) is model
    assert torch.equal(model[2].weight, saved[2].weight.bfloat16())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("steps", [0, 1])
def test_a_distributed_checkpoint_restores_keys_that_it_made_text_of(steps):
    import torch.distributed.checkpoint as dcp

    saved, into = stepped(steps=3), stepped(steps=steps)
    for state in (saved, into):
        state["scheduler"] = torch.optim.lr_scheduler.MultiStepLR(state["optimizer"], [4])
    dcp.save(saved, checkpoint_id="run")
    tl.load("run", into=into)
    assert into["scheduler"].milestones == saved["scheduler"].milestones
    assert type(into["scheduler"].milestones) is collections.Counter
    for ours, theirs in zip(*(s["optimizer"].state.values() for s in (into, saved)), strict=True):
        assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.filterwarnings("ignore")
def test_a_lazy_module_and_extra_state_take_what_was_saved():
    class Remembering(nn.Sequential):
        seen = ()

        def get_extra_state(self):
            return list(self.seen)

        def set_extra_state(self, seen):
            self.seen = seen

    saved, model, x = Remembering(nn.LazyLinear(2)), Remembering(nn.LazyLinear(2)), torch.rand(3)
    saved.seen, model.seen = [saved(x).detach(), x], [torch.ones(1)]
    tl.loads(tl.dumps(saved), into=model)
    assert torch.equal(model(x), model.seen[0])
    assert torch.equal(model.seen[1], x)


def test_the_hubs_own_file_fills_its_model():
    import transformers
    from huggingface_hub import hf_hub_download

    name = "distilbert/distilgpt2"
    expected = transformers.AutoModelForCausalLM.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64)
    with torch.no_grad():
        model.lm_head.weight.zero_(), model.transformer.ln_f.bias.zero_()
    tl.load(hf_hub_download(name, "model.safetensors"), into=model)
    assert all(map(torch.equal, model.float().parameters(), expected.parameters()))


def test_a_scheduler_may_start_with_one_tensor_for_several():
    def run(steps):
        optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters(), torch.tensor(0.1))
        parts = [torch.optim.lr_scheduler.ExponentialLR(optimizer, rate) for rate in (0.5, 0.9)]
        scheduler = torch.optim.lr_scheduler.SequentialLR(optimizer, parts, [2])
        for _ in range(steps):
            optimizer.step(), scheduler.step()
        return [optimizer, scheduler]

    saved, into = run(4), run(0)
    tl.loads(tl.dumps(saved), into=into)
    assert repr(into[1].state_dict()) == repr(saved[1].state_dict())


def test_a_modules_own_loading_code_runs():
    class Noting(nn.Linear):
        def _load_from_state_dict(self, *arguments):
            calls.append("method")
            super()._load_from_state_dict(*arguments)

    calls, hooked = [], nn.Linear(1, 1)
    hooked.register_load_state_dict_post_hook(lambda *_: calls.append("hook"))
    models = [nn.Sequential(layer) for layer in (Noting(1, 1), hooked)]
    tl.loads(tl.dumps(models), into=models)
    assert calls == ["method", "hook"]


def test_autograd_notices_that_a_tensor_was_filled():
    weight = nn.Parameter(torch.ones(2))
    loss = weight.square().sum()
    tl.loads(tl.dumps(torch.zeros(2)), into=weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class OnDevice(torch.Tensor):
    """Stands for a GPU's tensor. It notes the size of each copy into it."""

    def __new__(cls, inner, copies):
        t = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), dtype=inner.dtype, device="lazy"
        )
        t.inner, t.copies = inner, copies
        return t

    def __getitem__(self, index):
        return OnDevice(self.inner[index], self.copies)

    def detach(self):
        return self

    def data_ptr(self):
        return self.inner.data_ptr()

    def copy_(self, source):
        self.copies.append(source.nbytes)
        self.inner.copy_(source)

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


@pytest.mark.parametrize("format", ["tl", "pt"])
def test_a_tensor_on_a_device_is_filled_through_a_small_buffer(format):
    saved, copies = [torch.rand(2, 5_000_000), torch.rand(()), torch.rand(0)], []
    into = [OnDevice(torch.zeros_like(t, dtype=torch.float64), copies) for t in saved]
    data = bytearray(tl.dumps(saved, format=format))
    tl.loads(data, into=into)
    assert all(torch.equal(t.inner, own.double()) for t, own in zip(into, saved, strict=True))
    assert max(copies) == 16 << 20
    data[30_000_000] ^= 1
    with pytest.raises(tl.FormatError, match=r"\[0\].*partly overwritten"):
        tl.loads(data, into=into)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["tl", "pt"])
def test_a_quantised_model_is_restored(format):
    saved, model = (
        torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3))) for _ in range(2)
    )
    data, x = tl.dumps(saved, format=format), torch.rand(2, 4)
    assert torch.equal(tl.loads(data, into=model)(x), saved(x))
    weight, _ = tl.loads(data, framework="torch")["0._packed_params._packed_params"]
    assert torch.equal(weight, saved[0].weight())
    with pytest.raises(ValueError, match="QuantizedTensor in the file, but a tensor"):
        tl.loads(tl.dumps(weight), into=torch.zeros(3, 4))


OF_TORCH = [torch.bfloat16, torch.device("cuda", 1), torch.Size([2, 3]), {torch.int8: 1}]


def test_pytorchs_own_types_come_back_where_it_is_installed():
    tl.save(OF_TORCH, "a.tl")
    torch.save(OF_TORCH, "a.pt")
    assert repr(tl.load("a.tl")) == repr(tl.load("a.pt", framework="torch")) == repr(OF_TORCH)
    assert type(tl.load("a.pt")[0]) is tl.Record
    code = """
        sys.modules["torch"] = None
        loaded = tl.load("a.tl")
        tl.save(loaded, "b.tl")
        print(loaded[0].type_name, loaded[1]["__args__"])
    """
    assert run_python(code) == "torch.bfloat16 ('cuda:1',)"
    assert repr(tl.load("b.tl")) == repr(OF_TORCH)


@pytest.mark.parametrize("by_way_of_tl", [False, True])
def test_torch_load_finds_known_types_as_themselves(by_way_of_tl):
    from tensorlib.cli import main

    zone = zoneinfo.ZoneInfo("Europe/Paris")
    saved = [*OF_TORCH, argparse.Namespace(out=Path("a")), collections.deque([1], 3), range(4)]
    saved += [datetime.datetime(2021, 10, 31, 2, 30, tzinfo=zone, fold=1), uuid.UUID(int=1)]
    saved += [decimal.Decimal("1.0"), bytearray(b"a"), np.dtype(">f4"), tl.bfloat16, np.float32]
    saved += [
        {(1, 2.5): {1}, None: frozenset()},
        collections.OrderedDict(a=1),
        datetime.timedelta(1),
    ]
    generator = np.random.default_rng(1)
    tl.save([saved, generator], "a.tl" if by_way_of_tl else "a.pt")
    if by_way_of_tl:
        assert main(["convert", "a.tl", "a.pt"]) == 0
    loaded, copy = torch.load("a.pt", weights_only=False)
    assert (repr(loaded), copy.random()) == (repr(saved), generator.random())


def check_arrays_of_jax():
    import jax
    import jax.numpy as jnp

    saved = {"w": jnp.arange(6, dtype=jnp.bfloat16), "key": jax.random.key(3)}
    loaded = tl.loads(tl.dumps(saved), framework="jax")
    assert all(isinstance(loaded[k], jax.Array) and (loaded[k] == saved[k]).all() for k in saved)
    assert type(tl.loads(tl.dumps(saved))["w"]) is tl.Tensor
    with pytest.raises(ValueError, match="cut int64 down to int32"):
        tl.loads(tl.dumps(np.array([2**40])), framework="jax")
    shapes = tl.loads(tl.dumps(saved), into=jax.eval_shape(lambda: saved))
    assert all((shapes[k] == saved[k]).all() for k in saved)
    assert tl.loads(tl.dumps(jnp.asarray(2.0)), into=jnp.asarray(1.0)).weak_type
    with pytest.raises(ValueError, match="a key of 'rbg'"):
        tl.loads(tl.dumps(jax.random.key(0, impl="rbg")), into=jax.random.key(0, impl="unsafe_rbg"))
    narrow = tl.loads(tl.dumps(np.array([0.5])), into=jnp.zeros(1))
    assert (isinstance(narrow, jax.Array), narrow.dtype, narrow[0]) == (True, jnp.float32, 0.5)


def test_jax_gets_its_own_arrays_and_no_narrower_ones():
    """Once JAX has started it objects to any fork, so it gets a process of its own."""
    assert run_python("import test_resuming as t; t.check_arrays_of_jax(); print(1)") == "1"


def test_checkpoints_at_a_url():
    with tl.Checkpoints("memory://runs/a", keep=2) as checkpoints:
        assert checkpoints.latest is None
        for step in range(4):
            checkpoints.save(step, {"step": step})
    assert tl.Checkpoints("memory://runs/a/").steps == [2, 3]
    assert checkpoints.restore() == {"step": 3}
