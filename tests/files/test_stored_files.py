"""What version 1 wrote must load in every later release. These bytes never change."""

import base64
import pickle

import numpy as np
import pytest
from support import DTYPES, assert_same_tree

import tensorlib as tl

TIED = np.arange(60, dtype="i2").reshape(2, 30) // 20
TREE = {
    "dtypes": [np.array([0, 1]).astype(dtype) for dtype in DTYPES[:17]],
    "tied": (TIED, TIED),
    -3: [None, True, False, 2**70, 0.1, 2j, "é\udcff", b"\0", np.array(1.5), np.ones((0, 2))],
}

STORED = {
    "raw": """
        iVRMQg0KGgoBAAAAeAIAAAAAAACMAQAAAAAAAPVMXFUAAQABAAABAAAAAAABAAAAAAAAAAAAAAABAAAAAAAAAAAB
        AAABAAAAAAAAAAEAAAAAAAAAAAAAAAEAAAAAAAAAAAAAPAAAAAAAAIA/AAAAAAAAAAAAAAAAAAAAAAAA8D8AAAAA
        AAAAAAAAgD8AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAPA/AAAAAAAAAAAAAIA/ADgAPAAAAAAAAAAAAAAAAAAA
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEAAQABAAEAAQABAAEAAQABAAEAAQABAAEAAQABAAEA
        AQABAAEAAQACAAIAAgACAAIAAgACAAIAAgACAAIAAgACAAIAAgACAAIAAgACAAIAAAAAAAAA+D/R9AoD0fQKA7DT
        xVsyGG1RzedMC9H0CgOw08VbMhhtUc3nTAumzcc15j0bGQHBGmht/OOnJWy8vqvEVN2sZltLs/HBjG/MogLZKlY7
        AWYUAAAOAQIBAA4BAgIADgECAwAOAQIEAA4BAgUADgECBgAOAQIHAA4BAggADgECCQAOAQIKAA4BAgsADgECDAAO
        AQINAA4BAg4ADgECDwAOAQIQAA4BAgIADgICHgsADgALAA4CAAICCAsBBwFhBwFiA3QLAwcGZHR5cGVzCREMAAwB
        DAIMAwwEDAUMBgwHDAgMCQwKDAsMDAwNDA4MDwwQBwR0aWVkCgIMEQwRAwUJCgACAQQJAAAAAAAAAABABZqZmZmZ
        mbk/BgAAAAAAAAAAAAAAAAAAAEAHBcOp7bO/CAEADBIME6HVVNw=
    """,
    "zstd": """
        iVRMQg0KGgoBAAAA0AIAAAAAAADMAQAAAAAAAGa8xFsAAQABAAABAAAAAAABAAAAAAAAAAAAAAABAAAAAAAAAAAB
        AAABAAAAAAAAAAEAAAAAAAAAAAAAAAEAAAAAAAAAAAAAPAAAAAAAAIA/AAAAAAAAAAAAAAAAAAAAAAAA8D8AAAAA
        AAAAAAAAgD8AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAPA/AAAAAAAAAAAAAIA/ADgAPAAAAAAAAAAAKLUv/SB4
        bAAAIAAAAQIDEACJJNfDAuMBAAAAAAAAAAAAAAAAAAD4PwIAAAAAAAAA0fQKAwIAAAAAAAAA0fQKAwQAAAAAAAAA
        sNPFWwgAAAAAAAAAMhhtURAAAAAAAAAAzedMCwIAAAAAAAAA0fQKAwQAAAAAAAAAsNPFWwgAAAAAAAAAMhhtURAA
        AAAAAAAAzedMCwQAAAAAAAAAps3HNQgAAAAAAAAA5j0bGRAAAAAAAAAAAcEaaBAAAAAAAAAAbfzjpyAAAAAAAAAA
        JWy8vgQAAAAAAAAAq8RU3QIAAAAAAAAArGZbSwIAAAAAAAAAs/HBjBoAAAAAAAAA/0+V5QgAAAAAAAAA2SpWOwF6
        FAABEgECAgEBEgECAgIBEgECBAMBEgECCAQBEgECEAUBEgECAgYBEgECBAcBEgECCAgBEgECEAkBEgECBAoBEgEC
        CAsBEgECEAwBEgECEA0BEgECIA4BEgECBA8BEgECAhABEgECAgIBEgICHhoLARIACAsBEgIAAgACCAsBBwFhBwFi
        A3QLAwcGZHR5cGVzCREMAAwBDAIMAwwEDAUMBgwHDAgMCQwKDAsMDAwNDA4MDwwQBwR0aWVkCgIMEQwRAwUJCgAC
        AQQJAAAAAAAAAABABZqZmZmZmbk/BgAAAAAAAAAAAAAAAAAAAEAHBcOp7bO/CAEADBIMEwQCAABQZcdP
    """,
}


@pytest.mark.parametrize("name", STORED)
def test_a_version_1_file_loads(name):
    data = base64.b64decode(STORED[name])
    loaded = tl.loads(data)
    assert_same_tree(loaded, TREE)
    assert loaded["tied"][0] is loaded["tied"][1]


def test_a_tree_that_needs_nothing_newer_is_still_written_as_those_bytes():
    assert tl.dumps(TREE, metadata={"a": "b"}) == base64.b64decode(STORED["raw"])


def test_a_stored_pickle_of_a_record_loads_and_can_be_saved():
    stored = """
        gASVbQAAAAAAAACMFHRlbnNvcmxpYi5pby5yZWNvcmRzlIwGUmVjb3JklJOUKYGUjAF3lIwJdGVuc29ybGlilIwM
        X2Zyb21fcGlja2xllJOUSwFLAoWUQwIAAZSHlFKUc32UjAl0eXBlX25hbWWUjANhLkKUc2Iu
    """
    record = tl.loads(tl.dumps(pickle.loads(base64.b64decode(stored))))
    assert (record.type_name, record["w"].tolist()) == ("a.B", [0, 1])


@pytest.mark.parametrize("name", ["Record", "KeyDict", "KeyList", "Size"])
def test_what_stored_pickles_name_is_still_there(name):
    found = pickle.loads(f"ctensorlib.io.records\n{name}\n.".encode())
    assert (found.__module__, found.__name__) == ("tensorlib.io.records", name)
