"""The benchmarks' own machinery. Nothing here judges a speed."""

import json
import shutil
import subprocess
import sys

from support import ROOT

PRELUDE = """
import sys, results
from pathlib import Path
from race import Contestant, race
from results import Point, timed
"""


def run(code, *arguments):
    """In a process of its own, since the benchmarks' modules have names that the tests use too."""
    command = [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT / "benchmarks", capture_output=True, text=True, check=False
    )
    assert not done.stderr, done.stderr
    return done


RACING = """
log = Path(sys.argv[1])
def logging(name):
    call = f"print({name!r}, os.getpid(), file=log, flush=True)"
    return Contestant("", call, f"log = open({str(log)!r}, 'a')")

for fresh, order, processes in [(False, "ababbaab", 2), (True, "abbaab", 6)]:
    turns = race({name: logging(name) for name in "ab"}, 3, span=0, fresh=fresh)
    names, ids = zip(*map(str.split, log.read_text().splitlines()))
    assert ("".join(names), len(set(ids))) == (order, processes)
    assert len(turns["a"].times) == 3 and (turns["a"].first is None) == fresh
    assert not any(Path("/proc", n, "exe").exists() for n in ids)
    log.unlink()

# While one has its turn, the other is stopped.
tell = Contestant("", "", f"open({str(log)!r}, 'w').write(str(os.getpid()))")
stat = f"open('/proc/' + open({str(log)!r}).read() + '/stat').read()"
look = Contestant("import time", "time.sleep(0.05)", figure=f"{stat}.split()[2]")
assert race({"tell": tell, "look": look}, 1)["look"].figures == ["T"]
"""


def test_contestants_take_turns_in_processes_of_their_own(tmp_path):
    assert run(RACING, tmp_path / "log").returncode == 0


FAILING = """
def pair(ours, theirs):
    statements = {"tensorlib": ours, "peer": theirs}
    return {name: Contestant("", code, result=code) for name, code in statements.items()}

def points(folder):
    yield timed("raises", pair("1", "1 / 0"), 0, rounds=1)
    yield timed("dies", pair("os._exit(1)", "1"), 0, rounds=1)
    yield timed("differs", pair("[1.0, 2.0]", "[1.0, 2.5]"), 0, rounds=1)
    yield timed("agrees", pair("[1.0, 2.0]", "[1.0, 2.000001]"), 0, rounds=1)

def broken(folder):
    raise OSError("no room")

arguments = results.argument_parser("").parse_args()
assert results.run({"broken": broken, "points": points}, arguments) == 1
small = Point("small", {"tensorlib": 1}, "B", ceiling=1)
assert results.run({"alone": lambda folder: [small]}, arguments) == 0
"""


def test_a_failure_is_recorded_and_the_run_goes_on(tmp_path):
    assert run(FAILING, "--record", tmp_path / "record.json").returncode == 0
    rows = json.loads((tmp_path / "record.json").read_text())["rows"]
    assert list(rows) == ["broken", "points", "alone"]
    assert "no room" in rows["broken"][0]["error"]
    raises, dies, differs, agrees = (point["error"] for point in rows["points"])
    assert "ZeroDivisionError" in raises
    assert "died" in dies
    assert "different results" in differs
    assert not agrees


PUBLISHING = """
import dataclasses, json, publish
docs = Path(sys.argv[1])
amounts = {"tensorlib": 0.002, "slow": 0.009, "quick": 0.001, "limit: read": 0.0005}
point = dataclasses.asdict(Point("work", amounts, floor=0.9))
sized = point | {"size": "1 KB", "first": {"tensorlib": 1, "slow": 4, "quick": 3}}
rows = {row: [point, point] for table in publish.TABLES.values() for row in table}
(docs / "record.json").write_text(json.dumps({"machine": "M", "rows": rows | {"busy": [sized]}}))
publish.publish(docs / "record.json", docs)
"""


def test_the_page_and_the_chart_are_written_from_the_record(tmp_path):
    shutil.copy(ROOT / "docs/benchmarks.md", tmp_path)
    assert not run(PUBLISHING, tmp_path).stdout
    page = (tmp_path / "benchmarks.md").read_text()
    for row in ["everyday", "calls", "load", "csv-tall", "dcp", "pad", "threads", "sweep-add"]:
        assert f"| {row} | work | 2 ms | quick 1 ms; slow 9 ms | **0.50** | 0.9 | 0.25 |" in page
    assert "| work | **0.50** (3.0) |" in page
    assert "## Losses" in page
    assert "0.50x quick" in (tmp_path / "speed.svg").read_text()
