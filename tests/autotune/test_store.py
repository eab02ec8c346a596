"""A damaged store gives the right value, or none, or an error that names it."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from layoutsmt.autotune.results import Binary, Failure
from layoutsmt.autotune.store import BUILD, CHECK, DRAFT, FINAL, PLAN, PROVE, TRIAL, Store
from layoutsmt.errors import LayoutError

BINARIES = [Binary(n, str(n).encode() * 675) for n in range(8)]
RECORDS = {BUILD.key(f"k{n}", n): BUILD.encode(x) for n, x in enumerate(BINARIES)}
FIRST = next(iter(RECORDS))


@pytest.fixture
def path(tmp_path):
    with closing(Store(tmp_path / "store.sqlite")) as store:
        for key, value in RECORDS.items():
            store.put(key, value)
    return tmp_path / "store.sqlite"


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_the_first_value_stays(path):
    with closing(Store(path)) as one, closing(Store(path)) as other:
        assert one.put(FIRST, "later") == RECORDS[FIRST]
        assert other.remember(BUILD, "k0", [0], pytest.fail) == BINARIES[0]


def test_each_released_record_is_written_again_as_it_was():
    released = Path(__file__).parents[1] / "released/v1/search/store.sqlite"
    with closing(sqlite3.connect(f"file:{released}?immutable=1", uri=True)) as database:
        rows = database.execute("SELECT kind, value FROM records").fetchall()
    kinds = {x.name: x for x in (DRAFT, PROVE, BUILD, PLAN, TRIAL, FINAL)}
    assert {name for name, _ in rows} == kinds.keys()
    for name, text in rows:
        assert json.dumps(kinds[name].encode(kinds[name].decode(json.loads(text)))) == text


@pytest.mark.parametrize(("outcome", "flaw"), [(None, None), (Failure("a hang"), "a hang")])
def test_a_check_is_stored_whether_it_passes_or_fails(outcome, flaw):
    with closing(Store(None)) as store:
        assert store.remember(CHECK, "k", [1], lambda: outcome) == outcome
        assert store.remember(CHECK, "k", [1], pytest.fail) == outcome
        assert store.get(CHECK.key("k", 1)) == {"flaw": flaw}


@pytest.mark.parametrize(
    "value",
    [
        "substr(value, 1, 50)",
        "replace(value, 'MD', 'ME')",
        "'{}'",
        "'null'",
        "''",
        "7",
        "CAST(x'ff00' AS TEXT)",
        "(SELECT value FROM records WHERE label = 'k1')",
    ],
)
def test_a_damaged_record_is_made_again_once(value, path):
    execute(path, f"UPDATE records SET value = {value} WHERE label = 'k0'")
    with closing(Store(path)) as store:
        assert store.remember(BUILD, "k0", [0], lambda: BINARIES[0]) == BINARIES[0]
    with closing(Store(path)) as store:
        assert {key: store.get(key) for key in RECORDS} == RECORDS


def test_a_store_with_no_checksums_gives_every_record_that_is_intact(path):
    cut = "UPDATE records SET value = substr(value, 1, 50) WHERE label = 'k0'"
    execute(path, f"DROP TABLE checksums; {cut}")
    with closing(Store(path)) as store:
        assert {key: store.get(key) for key in RECORDS} == RECORDS | {FIRST: None}
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM records").fetchone() == (len(RECORDS),)
        assert database.execute("PRAGMA user_version").fetchone() == (1,)


def test_a_lost_table_is_damage(path):
    execute(path, "DROP TABLE records")
    with closing(Store(path)) as store, pytest.raises(LayoutError, match="damaged"):
        store.get(FIRST)


@pytest.mark.slow
def test_no_cut_or_changed_byte_gives_a_wrong_value(path):
    whole, rng, outcomes = path.read_bytes(), random.Random(0), Counter()
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(200):
        data = bytearray(whole)
        data[rng.choice(rng.choice([used, used[:400]]))] ^= 1 << rng.randrange(8)
        path.write_bytes(data if rng.random() < 0.8 else whole[: rng.choice(used)])
        try:
            with closing(Store(path)) as store:
                found = {key: store.get(key) for key in RECORDS}
                assert all(found[key] in (None, RECORDS[key]) for key in RECORDS)
                assert {key: store.put(key, x) for key, x in RECORDS.items()} == RECORDS
            outcomes["whole" if found == RECORDS else "made again"] += 1
        except LayoutError as error:
            outcomes["named" if str(path) in str(error) else str(error)] += 1
    assert set(outcomes) == {"whole", "made again", "named"}
