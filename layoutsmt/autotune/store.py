"""The tuning store, which keeps the outcome of each step in SQLite as soon as it is known.

>>> store = Store(None)
>>> store.remember(BUILD, "gemm_128", ["its source"], lambda: Failure("registers spill"))
Failure(reason='registers spill')
>>> store.get(BUILD.key("gemm_128", "its source"))
{'flaw': 'registers spill'}
>>> store.close()
"""

import hashlib
import json
import sqlite3
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from layoutsmt.autotune.results import Baseline, Binary, Failure, FinalTimes, GeneratedCode, Proof
from layoutsmt.cuda.plan import Json, plan_from_json, plan_to_json
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import LayoutError
from layoutsmt.text import printable

STORE_FILE = "store.sqlite"

_T = TypeVar("_T")

_FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"LSMT")
# Another run holds the lock for one insert at a time.
_LOCK_WAIT_S = 120
_SCHEMA = """
CREATE TABLE records (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    label TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
)
"""
# SQLite does not notice a changed or cut value, and a value may be a binary or a verdict.
_CHECKSUMS = "CREATE TABLE checksums (sha256 TEXT PRIMARY KEY) WITHOUT ROWID"


class RecordKey(NamedTuple):
    """Names a record. `digest` covers all that its outcome depends on. `label` is for people."""

    kind: str
    digest: str
    label: str


@dataclass(frozen=True)
class RecordKind(Generic[_T]):
    """A step's name in the store, and the JSON of its outcome. Both are a released format."""

    name: str
    encode: Callable[[_T], Json]
    decode: Callable[[Json], _T]

    def key(self, label: str, *inputs: object) -> RecordKey:
        return RecordKey(self.name, hashlib.sha256(json.dumps(inputs).encode()).hexdigest(), label)


def _fallible(
    name: str, decode: Callable[[Json], _T], encode: Callable[[Any], Json]
) -> RecordKind[_T | Failure]:
    return RecordKind(
        name,
        lambda x: {"flaw": x.reason} if isinstance(x, Failure) else {"flaw": None, **encode(x)},
        lambda record: Failure(record["flaw"]) if record["flaw"] else decode(record),
    )


DRAFT = _fallible(
    "draft",
    lambda x: GeneratedCode(x["shared_bytes"], x["source"], x["spec"]),
    GeneratedCode._asdict,
)
PROVE = _fallible("prove", lambda x: tuple(map(Proof._make, x["proofs"])), lambda x: {"proofs": x})
BUILD = _fallible(
    "build",
    lambda x: Binary(x["registers"], b64decode(x["cubin"])),
    lambda x: {"registers": x.registers, "cubin": b64encode(x.cubin).decode()},
)
PLAN = RecordKind("plan", plan_to_json, plan_from_json)
CHECK, HANG = (_fallible(name, lambda _: None, lambda _: {}) for name in ("check", "hang"))
TRIAL = _fallible("trial", lambda x: Timing(*x["timing"]), lambda x: {"timing": astuple(x)})
FINAL = _fallible(
    "final",
    lambda x: FinalTimes(
        tuple(Timing(*timing) for timing in x["timings"]),
        tuple(Baseline(name, Timing(*timing)) for name, timing in x["peers"]),
        x["skipped"],
    ),
    lambda x: {
        "timings": list(map(astuple, x.timings)),
        "peers": [(name, astuple(timing)) for name, timing in x.baselines],
        "skipped": x.skipped,
    },
)


class Store:
    """The autotuning cache, shared by threads and processes. With no path, it is in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.RLock()
        with self._explained():
            self._database = sqlite3.connect(
                path or ":memory:",
                timeout=_LOCK_WAIT_S,
                isolation_level=None,
                check_same_thread=False,
            )
            try:
                self._prepare()
            except BaseException:
                self._database.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def get(self, key: RecordKey) -> Any:
        """Returns a record, or None if there is none that matches its checksum."""
        query = "SELECT CAST(value AS BLOB) FROM records WHERE kind = ? AND key = ?"
        for (data,) in self._run(query, key[:2]):
            if self._run("SELECT 1 FROM checksums WHERE sha256 = ?", [_checksum(key, data or b"")]):
                return json.loads(data)
        return None

    def put(self, key: RecordKey, value: object) -> Any:
        """Returns what is then stored. The first intact value stays, so concurrent runs agree."""
        text = json.dumps(value)
        with self._transaction():
            if (known := self.get(key)) is not None:
                return known
            self._run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", (*key, text))
            self._add_checksum(key, text.encode())
        return json.loads(text)

    def remember(
        self, kind: RecordKind[_T], label: str, inputs: Sequence[object], step: Callable[[], _T]
    ) -> _T:
        """Returns the stored outcome for these inputs, or else runs the step and stores that."""
        key = kind.key(label, *inputs)
        return kind.decode(self.get(key) or self.put(key, kind.encode(step())))

    def _run(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._lock, self._explained():
            return self._database.execute(statement, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._explained(), self._database:
            self._run("BEGIN IMMEDIATE")
            yield

    def _prepare(self) -> None:
        with self._transaction():
            if not self._run("SELECT 1 FROM sqlite_master") and not self._pragma("application_id"):
                self._run(_SCHEMA)
                self._run(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._run(f"PRAGMA user_version = {_FORMAT_VERSION}")
            self._require_this_format()
            if not self._run("SELECT 1 FROM sqlite_master WHERE name = 'checksums'"):
                self._upgrade()

    def _upgrade(self) -> None:
        """Upgrades a store that has no checksums, keeping each record that is still JSON."""
        self._run(_CHECKSUMS)
        for kind, digest, label, data in self._database.execute(
            "SELECT kind, key, label, CAST(value AS BLOB) FROM records WHERE json_valid(value)"
        ):
            self._add_checksum(RecordKey(kind, digest, label), data)

    def _add_checksum(self, key: RecordKey, data: bytes) -> None:
        self._run("INSERT OR IGNORE INTO checksums VALUES (?)", [_checksum(key, data)])

    def _require_this_format(self) -> None:
        if self._pragma("application_id") != _APPLICATION_ID:
            raise LayoutError(f"{self._path} is another program's database; name another --store")
        if (version := self._pragma("user_version")) != _FORMAT_VERSION:
            raise LayoutError(
                f"the store {self._path} has version {version}, but this layoutsmt reads version "
                f"{_FORMAT_VERSION}; upgrade it, or name another --store"
            )

    def _pragma(self, name: str) -> object:
        return self._run(f"PRAGMA {name}")[0][0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # A damaged schema gives SQLite's plain error, or a message that is not even text.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise LayoutError(
                    f"cannot use the store {self._path}: {error}. What it holds is safe; once the "
                    "cause is gone, the same command goes on from here"
                ) from None
            raise LayoutError(
                f"cannot read the store {self._path}, which is damaged or is no store: "
                f"{printable(str(error))}; move it, or name another --store"
            ) from None


def _checksum(key: RecordKey, data: bytes) -> str:
    """Hashes the key too, so that a damaged index cannot give another record's value."""
    return hashlib.sha256(f"{key.kind} {key.digest} ".encode() + data).hexdigest()


@cache
def release() -> str:
    """Hashes layoutsmt's own code, so that no proof is taken from a prover since fixed."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.j2")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
