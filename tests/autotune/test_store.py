"""A damaged store gives the right value, or none, or an error that names it."""

import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from layoutsmt.autotune.store import Key, Store
from layoutsmt.errors import LayoutError

RECORDS = {Key.of("build", f"k{n}", n): {"flaw": None, "cubin": f"{n}" * 900} for n in range(8)}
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
        assert one.put(FIRST, "later") == other.remember(FIRST, pytest.fail) == RECORDS[FIRST]


@pytest.mark.parametrize(
    "value",
    [
        "substr(value, 1, 50)",
        "replace(value, '00', '01')",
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
        assert store.remember(FIRST, lambda: RECORDS[FIRST]) == RECORDS[FIRST]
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
