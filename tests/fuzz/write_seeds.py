"""Writes small valid files for the fuzzer to start from."""

import collections
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from reference_format import crc, frame, section, varint
from support import random_tree

import tensorlib as tl

folder, rng = Path(sys.argv[1]), random.Random(0)
folder.mkdir(parents=True, exist_ok=True)
seeds = [tl.dumps([tl.zeros(100_000), tl.ones(3)], compression="zstd")]
for compression in 30 * [None, "zstd"]:
    seeds.append(tl.dumps(random_tree(rng, 2), compression=compression, metadata={"a": "b"}))

state = collections.OrderedDict(a=tl.ones(2), b=tl.Record("a.B", {1: tl.ones(1)}))
state._metadata = {"": {"version": 1}}
seeds += [tl.dumps(state), tl.dumps({(1, None): state, 0.5: {2}})]

# Blocks of 256 bytes, so that a small raw tensor has several.
payload = rng.randbytes(1000)
table = b"".join(crc(payload[at : at + 256]) for at in range(0, 1000, 256))
index = section(1, b"\1\5\0\x08\1" + varint(1000)) + section(3, b"\x0c\0")
seeds.append(frame(index, bytes(32) + payload + table))

for number, seed in enumerate(seeds):
    tl.loads(seed)
    (folder / f"seed-{number}").write_bytes(seed)
