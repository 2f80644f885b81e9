"""A list of files that has URLs in it."""

import os
import pickle
import threading

import numpy as np
import pytest
from servers import Web

import tensorlib as tl

OPTIONS = [{}, {"compression": "zstd"}, {"format": "safetensors"}, {"format": "npz"}]


@pytest.fixture
def web():
    with Web().running() as site:
        yield site


def publish(web, array, count):
    return [
        web.put(f"part{at}", tl.dumps({"x": part}, **OPTIONS[at % len(OPTIONS)]))
        for at, part in enumerate(np.array_split(array, count))
    ]


@pytest.mark.parametrize("habits", [{"etag"}, {"date"}, {"no-ranges"}], ids=min)
def test_remote_and_local_files_mix(web, habits):
    web.habits, array = habits, np.arange(3000).reshape(1000, 3)
    tl.save({"x": array[:100]}, "first.tl")
    files = ["first.tl", *publish(web, array[100:], 5)]
    lazy, rows = tl.open(files, storage_options={"headers": {"A": "b"}})["x"], [999, 0, 300, 500]
    assert np.array_equal(lazy, array)
    assert np.array_equal(pickle.loads(pickle.dumps(lazy))[rows], array[rows])
    assert np.array_equal(lazy[50:950, 1], array[50:950, 1])
    assert all(request.headers["A"] == "b" for request in web.requests)


def test_files_are_opened_and_read_at_the_same_time(web):
    urls = publish(web, np.arange(40), 4)

    def wait_for_every_file():
        seen, meeting = set(), threading.Barrier(len(urls), timeout=20)

        def fault(request):
            if request.name not in seen:
                seen.add(request.name)
                meeting.wait()

        web.fault = fault
        return meeting

    opening = wait_for_every_file()
    lazy = tl.open(urls)["x"]
    reading = wait_for_every_file()
    assert lazy[::10].tolist() == [0, 10, 20, 30]
    assert not opening.broken
    assert not reading.broken


def test_downloaded_copies_do_not_each_keep_a_descriptor(web):
    web.habits, array = {"date"}, np.arange(300)
    urls = publish(web, array, 100)
    before = len(os.listdir("/dev/fd"))
    lazy = tl.open(urls)["x"]
    assert len(os.listdir("/dev/fd")) < before + 60
    assert np.array_equal(lazy[::-1], array[::-1])
    assert np.array_equal(lazy, array)


def test_a_remote_file_that_changes_is_named(web):
    lazy = tl.open(publish(web, np.arange(40), 4))["x"]
    message = pickle.dumps(lazy)
    web.put("part2", tl.dumps({"x": np.arange(10)}, format="safetensors"))
    for read in (lambda: lazy[[0, 25]], lazy.read, lambda: pickle.loads(message)):
        with pytest.raises(tl.FormatError, match="part2: the file has changed"):
            read()
    assert lazy[[0, 39]].tolist() == [0, 39]
