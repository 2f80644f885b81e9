"""The steps of a random program. Each takes a Step, and checks what it can know of the outcome."""

import copy
import gc
import io
import os
import pickle
import signal
import sys
import time
import traceback
from argparse import Namespace
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from random import Random
from types import SimpleNamespace

import numpy as np
import small_calls
from shared import DTYPES, BusyError, Family, Member, Shared, assert_marked, random_shape
from support import MIB, assert_same, random_array, scrambled

import tensorlib as tl

ACTIONS = []
FORMATS = [{}, {}, {"compression": "zstd"}, *({"format": f} for f in ("npz", "safetensors", "pt"))]


@dataclass
class Step:
    rng: Random
    shared: Shared
    family: Family
    member: Member
    options: Namespace

    @property
    def t(self):
        return self.member.tensor

    def one_of(self, *choices):
        return self.rng.choice(choices)()

    def rows(self, length):
        generator = np.random.default_rng(self.rng.getrandbits(32))
        # Once another thread has resized the tensor, each position may stand for all of it.
        most = 16 if self.member and self.member.is_resized else length + 1
        return generator.integers(max(length, 1), size=self.rng.choice([3, most]))

    def path(self):
        """One of the few files that all threads replace and read."""
        return f"{self.rng.randrange(3)}.data"

    def adopt(self, tensor):
        """Shares a tensor that has come from this step's member."""
        if tensor.size:
            self.family.members.append(Member(tensor, self.member.mark, self.member.is_resized))

    def check_later(self, read):
        """Some thread will call `read`, or drop it, after who knows what has happened."""
        family, is_known = self.family, not self.member.is_resized

        def check():
            with family.claim("read"):
                values = read()
                if is_known:
                    assert_marked(values, family.mark)

        self.shared.left_for_later.append(check)


def action(weight=1, claim=None):
    def register(function):
        def run(s):
            with s.family.claim(claim) if claim else nullcontext():
                function(s)

        run.__name__ = function.__name__
        ACTIONS.extend(weight * [run])
        return function

    return register


@action(3)
def drop(s):
    s.shared.families[s.rng.randrange(len(s.shared.families))] = s.shared.new_family(s.rng)


@action(4)
def view(s):
    t = s.t
    result = s.one_of(
        lambda: t[...],
        lambda: t.T,
        lambda: t[::2],
        lambda: t.flip(0),
        lambda: t[len(t) // 2 :],
        lambda: t[..., :1],
        lambda: tl.moveaxis(t, 0, -1),
        lambda: tl.broadcast_to(t, t.shape),
    )
    s.adopt(result)


@action(10)
def resize(s):
    member = s.rng.choice([s.family.root] * 4 + [s.member])
    t = member.tensor
    outgrowing = (t.storage_nbytes // t.itemsize + 1,)
    shapes = [(0,), random_shape(s.rng, t.dtype)] + 3 * [outgrowing] * (t.storage_nbytes < 3 * MIB)
    shape = s.rng.choice(shapes)
    s.member = member
    member.is_resized = True
    assert s.one_of(lambda: t.resize_(shape), lambda: tl.empty(shape, out=t)) is t


@action(20)
def make_small_calls(s):
    """A burst of them, on the one tensor that all threads have for this."""
    s.member = None
    uses = s.rng.choice([*small_calls.USES.values()])
    share_of_changes = s.rng.choice([0.1, 0.9])
    for _ in range(200):
        if s.rng.random() < share_of_changes:
            small_calls.change(s.shared.small, s.rng)
        else:
            small_calls.use(s.shared.small, s.rng.choice(uses))
    if s.rng.random() < 0.2:
        s.shared.small = small_calls.new_tensor()


@action(claim="read")
def shrink_to_fit(s):
    s.member.check(s.t.shrink_to_fit())


@action(2, claim="write")
def resize_as_out(s):
    s.member = s.family.root
    s.member.is_resized = True
    t, mark = s.t, s.member.mark
    source = tl.full(random_shape(s.rng, t.dtype), mark, t.dtype)
    s.one_of(
        lambda: tl.full(source.shape, mark, out=t),
        lambda: tl.maximum(source, source, out=t.resize_(0)),
        lambda: tl.concat([source[:1], source], out=t.resize_(0)),
        lambda: source.take(s.rows(len(source)), 0, out=t.resize_(0)),
        lambda: source[None].max(0, out=t.resize_(0)),
    )


@action(2)
def export(s):
    t = s.t
    exported = s.one_of(t.numpy, lambda: np.asarray(t), lambda: memoryview(t))
    s.check_later(lambda: exported)


@action()
def export_and_import(s):
    t = s.t
    s.adopt(s.one_of(lambda: tl.from_numpy(t.numpy()), lambda: tl.asarray(memoryview(t))))


@action()
def export_by_dlpack(s):
    if min(s.t.strides) < 0:
        return  # DLPack export refuses these
    if s.rng.random() < 0.5:
        array = np.from_dlpack(s.t)
        s.check_later(lambda: array)
    else:
        capsule = s.t.__dlpack__(max_version=(1, 0))
        s.check_later(lambda: tl.from_dlpack(capsule))


@action()
def keep_a_pointer(s):
    family = s.shared.new_family(s.rng)
    s.shared.families[0] = family
    t = family.members[0].tensor
    kept = np.ndarray(t.shape, t.dtype, buffer=t)
    s.family, s.member = family, family.members[0]

    def read():
        stale = np.frombuffer(kept.tobytes(), kept.dtype).view("u1").reshape(-1, kept.itemsize)
        marks = np.full(1, family.mark, kept.dtype).view("u1")
        return np.where(((stale == marks) | (stale == 0)).all(), family.mark, 0)

    s.check_later(read)


@action(5)
def check_what_was_left(s):
    try:
        check = s.shared.left_for_later.popleft()
    except IndexError:
        return
    s.member = None  # so no resize excuses an error
    check()


@action(2, claim="read")
def round_trip(s):
    t, buffers = s.t, []
    result = s.one_of(
        lambda: pickle.loads(pickle.dumps(t, s.rng.choice([3, 4, 5]))),
        lambda: pickle.loads(pickle.dumps(t, 5, buffer_callback=buffers.append), buffers=buffers),
        lambda: copy.deepcopy(t),
        lambda: tl.frombuffer(bytearray(t.tobytes()), t.dtype),
        lambda: tl.loads(tl.dumps(t, format="npy")),
        lambda: tl.loads(tl.dumps({"t": t}, **s.rng.choice(FORMATS)))["t"],
    )
    s.member.check(result)
    s.adopt(result)


def hand_over(value):
    return ForkingPickler.loads(ForkingPickler.dumps(value))


@action(3, claim="read")
def share(s):
    """The family's other steps then meet shared memory too."""
    received = hand_over(tl.shared(s.t) if sys.platform == "linux" else s.t)
    s.member.check(received)
    s.adopt(received)


@action(3, claim="read")
def use_as_ragged(s):
    t, mark = s.t, s.member.mark
    rows = tl.Ragged(t, [0, len(t) // 3, len(t)])
    result = s.one_of(
        lambda: rows.padded(mark),
        lambda: rows.padded(mark, side="left", out=tl.empty(0, t.dtype)),
        lambda: rows[[1, 0, 1]].values,
        lambda: tl.pack(rows, len(t) + 1, value=mark)[0],
        lambda: hand_over(rows[1:]).values,
        lambda: tl.loads(tl.dumps(rows)).values,
        lambda: tl.ragged(SimpleNamespace(__arrow_c_array__=rows.__arrow_c_array__)).values,
    )
    s.member.check(result)
    s.adopt(result)


@action(8, claim="read")
def compute(s):
    t = s.t
    result = s.one_of(
        t.clone,
        t.flatten,
        t.T.contiguous,
        lambda: t.astype(s.rng.choice([*DTYPES, "f2", "c8"])),
        lambda: t * 1,
        lambda: t + np.float64(0),
        lambda: tl.minimum(t, t),
        lambda: tl.where(t > 0, t, 0),
        lambda: t.clip(0, 120),
        lambda: t.max(s.rng.choice([None, 0, -1])),
        lambda: t.mean(s.rng.choice([None, 0, -1]), "f8"),
        lambda: t.std(0, "f8") + s.member.mark,
        lambda: t.argmax() + s.member.mark,
        lambda: tl.concat([t, t], s.rng.choice([0, -1, None])),
        lambda: tl.stack([t, t], s.rng.choice([0, -1])),
        lambda: tl.roll(t, 1),
        lambda: tl.sort(t[:100]),
    )
    s.member.check(result)


@action(4, claim="read")
def gather(s):
    t = s.t
    result = s.one_of(
        lambda: t[s.rows(len(t))],
        lambda: t[t != 0],
        lambda: t.take(s.rows(t.shape[-1]), -1),
        lambda: t.take(s.rows(len(t)), 0, out=tl.empty(0)),
        lambda: tl.arange(101)[t] if t.dtype.kind != "f" else t[(0,) * t.ndim],
    )
    s.member.check(result)


@action(5, claim="write")
def write(s):
    t, mark = s.t, s.member.mark
    if t.readonly:
        return
    alias = t[...]
    s.one_of(
        lambda: t.fill_(mark),
        lambda: t.copy_(np.full(t.shape, mark, s.rng.choice(DTYPES))),
        lambda: t.__setitem__(s.rows(len(t)), mark),
        lambda: t.__setitem__(t != 0, mark),
        lambda: t.__imul__(1),
        lambda: s.member.is_resized or alias.copy_(alias.flip(0)),
    )
    s.member.check(t)


@action(claim="read")
def make_batches(s):
    loader = tl.batches(s.t, len(s.t) // s.rng.choice([1, 2, 5]) + 1, shuffle=True, seed=0)
    epoch = iter(loader)
    s.member.check(next(epoch, s.member.mark))
    if s.rng.random() < 0.5:  # or else it is dropped half way
        for batch in epoch:
            s.member.check(batch)


def describe(member):
    """What a file says of its own tensor: the mark, or 0 if the values may be anything."""
    return tl.tensor([0 if member.is_resized else member.mark])


def check_file(tree):
    values, mark = np.asarray(tree["t"]), int(tree["mark"][0])
    if mark:
        assert_marked(values, mark)


@action(3, claim="read")
def save(s):
    alias = s.t[...]
    known = describe(s.member)
    tree = {"t": alias, "mark": known, "resized meanwhile": s.t}
    path = s.path()
    future = s.rng.choice([tl.save, tl.save_async])(tree, path, **s.rng.choice(FORMATS))
    s.member = None
    if future:
        future.result()
    tl.verify(path)


@action(claim="read")
def write_in_pieces(s):
    target = s.rng.choice([s.path(), io.BytesIO()])
    writer = tl.Writer(target, compression=s.rng.choice([None, "zstd"]))
    writer.append("t", s.t)
    writer["resized meanwhile"] = s.t
    writer.append("t", s.t)
    writer["mark"] = describe(s.member)
    if s.rng.random() < 0.8:  # or else it is dropped
        writer.close()
        s.member = None
        check_file(tl.load(target) if isinstance(target, str) else tl.loads(target.getvalue()))


@action(2)
def load(s):
    s.member = None
    check_file(tl.load(s.path()))


@action()
def map_file(s):
    s.member = None
    try:
        tree = tl.load(s.path(), mmap=s.rng.choice([True, "r"]))
    except ValueError as error:
        if "compressed" not in str(error):
            raise
    else:
        s.shared.left_for_later.append(lambda: check_file(tree))
        try:
            check_file(hand_over(tree))
        except tl.FormatError as error:
            assert "has changed or been replaced" in str(error)


@action()
def open_file(s):
    s.member = None
    reader = tl.open(s.path())
    lazy, mark = reader["t"], reader["mark"].read()
    rows = s.rows(len(lazy))[:50] if len(lazy) else slice(None)

    def check():
        for part in (lazy.read(), lazy[rows], lazy[1::3][:9] if len(lazy) < 999 else lazy[-999:]):
            check_file({"t": part, "mark": mark})

    s.shared.left_for_later.extend([check, check])  # two threads may then read at once
    check()


@action()
def read_csv(s):
    s.member = None
    rows = s.rng.choice([10, 60_000])
    assert_same(
        tl.read_csv(io.BytesIO(b"a,b\n" + b"1.5,-20\n" * rows)), np.tile([1.5, -20], (rows, 1))
    )


@action(4)
def compare_with_numpy(s):
    """On a tensor of its own, which shares only the allocator and the pool."""
    s.member = None
    dtype = s.rng.choice(DTYPES)
    a = scrambled(s.rng, random_array(s.rng, random_shape(s.rng, dtype), dtype))
    t, rows, other = tl.from_numpy(a), s.rows(len(a)), s.rng.choice(DTYPES)

    def scatter(x):
        x = x.copy()
        x[np.flatnonzero(np.bincount(rows))] = x[0]  # np.unique can take minutes under TSan
        return x

    function = s.rng.choice(
        [
            lambda x: x.T.astype(other),
            lambda x: x + x[::-1],
            lambda x: x.sum(0, "i8"),
            lambda x: x.argmax(-1),
            lambda x: x[rows],
            lambda x: x[x > 50],
            lambda x: (tl if x is t else np).concat([x, x[::-1]], axis=-1),
            lambda x: tl.loads(tl.dumps(x, compression="zstd")) if x is t else x,
            lambda x: x.flatten().resize_(2 * x.size)[: x.size] if x is t else x.ravel(),
            lambda x: (tl if x is t else np).zeros(x.shape, other),
            scatter,
        ]
    )
    assert_same(function(t), function(a))


@action(2)
def change_settings(s):
    s.member = None
    s.one_of(
        lambda: tl.set_num_threads(s.rng.choice([1, 2, 3, 5])),
        lambda: tl.set_cache_limit(s.rng.choice([0, 5, 200]) * MIB),
        tl.empty_cache,
        gc.collect,
    )


@action()
def fork(s):
    child = os.fork()
    if child == 0:
        status = 1
        try:
            s.member.check(tl.loads(tl.dumps(s.t.T.clone())))
            with suppress(IndexError):
                s.shared.left_for_later.pop()
            s.shared.families.clear()
            tl.set_num_threads(2)  # which waits for any worker that the pool believes in
            compare_with_numpy(s)
            status = 0
        except BaseException:
            os.write(2, traceback.format_exc().encode())  # another thread may hold stderr's lock
        finally:
            os._exit(status)
    # GCC's sanitizers can leave a child with their allocator locked, so only a plain build can
    # tell that a hang is ours.
    status = wait_or_kill(child, 3 if s.options.sanitized else s.options.hang_seconds / 2)
    if status is None and s.options.sanitized:
        raise BusyError
    assert status == 0, f"a forked child {'hung' if status is None else 'failed'}"


def wait_or_kill(child, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status
        time.sleep(0.005)
    os.kill(child, signal.SIGUSR1)  # for its traceback
    time.sleep(0.2)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return None
