"""Keeps the outcome of each piece of a search's work in SQLite, as soon as it is known."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.text import printable

FORMAT_VERSION = 1
STORE_FILE = "store.sqlite"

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


class Key(NamedTuple):
    """`digest` stands for all that the outcome depends on. `label` is only for people."""

    kind: str
    digest: str
    label: str

    @classmethod
    def of(cls, kind: str, label: str, *inputs: object) -> "Key":
        return cls(kind, hashlib.sha256(json.dumps(inputs).encode()).hexdigest(), label)


class Store:
    """Threads and processes may share one. With no path, it lasts only as long as it is open."""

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

    def get(self, key: Key) -> Any:
        """None if there is no record, or none that matches its checksum."""
        query = "SELECT CAST(value AS BLOB) FROM records WHERE kind = ? AND key = ?"
        for (data,) in self._run(query, key[:2]):
            if self._run("SELECT 1 FROM checksums WHERE sha256 = ?", [_checksum(key, data or b"")]):
                return json.loads(data)
        return None

    def put(self, key: Key, value: object) -> Any:
        """What is stored afterwards. The first intact value stays, so runs that share it agree."""
        text = json.dumps(value)
        with self._transaction():
            if (known := self.get(key)) is not None:
                return known
            self._run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", (*key, text))
            self._vouch_for(key, text.encode())
        return json.loads(text)

    def remember(self, key: Key, compute: Callable[[], object]) -> Any:
        known = self.get(key)
        return self.put(key, compute()) if known is None else known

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
                self._run(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._require_this_format()
            if not self._run("SELECT 1 FROM sqlite_master WHERE name = 'checksums'"):
                self._add_checksums()

    def _add_checksums(self) -> None:
        """A store that has none keeps each record that is still JSON."""
        self._run(_CHECKSUMS)
        for kind, digest, label, data in self._database.execute(
            "SELECT kind, key, label, CAST(value AS BLOB) FROM records WHERE json_valid(value)"
        ):
            self._vouch_for(Key(kind, digest, label), data)

    def _vouch_for(self, key: Key, data: bytes) -> None:
        self._run("INSERT OR IGNORE INTO checksums VALUES (?)", [_checksum(key, data)])

    def _require_this_format(self) -> None:
        if self._pragma("application_id") != _APPLICATION_ID:
            raise LayoutError(f"{self._path} is another program's database; name another --store")
        if (version := self._pragma("user_version")) != FORMAT_VERSION:
            raise LayoutError(
                f"the store {self._path} has version {version}, but this layoutsmt reads version "
                f"{FORMAT_VERSION}; upgrade it, or name another --store"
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


def _checksum(key: Key, data: bytes) -> str:
    """It covers the key too, so a damaged index cannot give another record's value."""
    return hashlib.sha256(f"{key.kind} {key.digest} ".encode() + data).hexdigest()


@cache
def release() -> str:
    """A digest of layoutsmt's own code, so that no proof is taken from a prover since fixed."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.j2")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
