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
        self._path, self._lock = path, threading.Lock()
        with self._explained():
            self._database = sqlite3.connect(
                path or ":memory:", _LOCK_WAIT_S, isolation_level=None, check_same_thread=False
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
        rows = self._run("SELECT value FROM records WHERE kind = ? AND key = ?", key[:2])
        return json.loads(rows[0][0]) if rows else None

    def put(self, key: Key, value: object) -> Any:
        """What is stored afterwards. The first value stays, so runs that share a store agree."""
        self._run("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)", (*key, json.dumps(value)))
        return self.get(key)

    def remember(self, key: Key, compute: Callable[[], object]) -> Any:
        known = self.get(key)
        return self.put(key, compute()) if known is None else known

    def _run(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._lock, self._explained():
            return self._database.execute(statement, parameters).fetchall()

    def _prepare(self) -> None:
        self._run("BEGIN IMMEDIATE")
        if not self._run("SELECT 1 FROM sqlite_master") and not self._pragma("application_id"):
            self._run(_SCHEMA)
            self._run(f"PRAGMA application_id = {_APPLICATION_ID}")
            self._run(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._run("COMMIT")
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
        except sqlite3.OperationalError as error:
            raise LayoutError(
                f"cannot use the store {self._path}: {error}. What it holds is safe; once the "
                "cause is gone, the same command goes on from here"
            ) from None
        except sqlite3.DatabaseError as error:
            raise LayoutError(
                f"cannot read the store {self._path}: {error}; move it, or name another --store"
            ) from None


@cache
def release() -> str:
    """A digest of layoutsmt's own code, so that no proof is taken from a prover since fixed."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.j2")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
