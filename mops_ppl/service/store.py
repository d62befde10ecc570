"""The SQLite file: what defines each study, and what it was told, in order."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

APPLICATION = int.from_bytes(b"MOPS")
VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE studies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    loads INTEGER NOT NULL DEFAULT 0,
    seed TEXT NOT NULL,
    outline TEXT NOT NULL,
    definition TEXT NOT NULL
);
CREATE TABLE batches (
    study INTEGER NOT NULL,
    position INTEGER NOT NULL,
    id TEXT NOT NULL,
    transitions TEXT NOT NULL,
    PRIMARY KEY (study, position),
    UNIQUE (study, id)
) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Record(NamedTuple):
    """A stored study.

    Attributes
    ----------
    id : int
        Never reused, unlike a name.
    outline : str
        The class in brief, to notice a model file that has become another problem.
    definition : dict
        The request that created it, without the name.
    """

    id: int
    name: str
    seed: int
    outline: str
    definition: dict[str, Any]


class Store:
    """A connection to the file, which is created if it is missing. Commits reach the disk."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = os.path.abspath(path)
        try:
            self._db = sqlite3.connect(self.path)
            marks = self._one("PRAGMA application_id"), self._one("PRAGMA user_version")
            if marks == (0, 0) and not self._one("SELECT count(*) FROM sqlite_master"):
                self._db.executescript(_SCHEMA)
            elif marks != (APPLICATION, VERSION):
                self._db.close()
                raise sqlite3.DatabaseError("it belongs to another program, or to a later version")
            # With a write-ahead log, another process can read while this one writes.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        except sqlite3.Error as error:
            raise ValueError(f"Cannot keep studies in {path}: {error}.") from None

    def names(self) -> list[str]:
        """Return the studies' names, oldest first."""
        return [name for (name,) in self._db.execute("SELECT name FROM studies ORDER BY id")]

    def find(self, name: str) -> Record | None:
        """Return the study of this name."""
        query = "SELECT id, seed, outline, definition FROM studies WHERE name = ?"
        if (row := self._db.execute(query, [name]).fetchone()) is None:
            return None
        return Record(row[0], name, int(row[1]), row[2], json.loads(row[3]))

    def create(self, name: str, seed: int, outline: str, definition: dict[str, Any]) -> Record:
        """Add a study."""
        with self._db:
            number = self._one(
                "INSERT INTO studies (name, seed, outline, definition) VALUES (?, ?, ?, ?) "
                "RETURNING id",
                *(name, str(seed), outline, json.dumps(definition)),
            )
        return Record(number, name, seed, outline, definition)

    def delete(self, study: int) -> None:
        """Remove a study and its episodes."""
        with self._db:
            self._db.execute("DELETE FROM batches WHERE study = ?", [study])
            self._db.execute("DELETE FROM studies WHERE id = ?", [study])

    def count_load(self, study: int) -> int:
        """Return a number that this study has not been given before."""
        with self._db:
            query = "UPDATE studies SET loads = loads + 1 WHERE id = ? RETURNING loads"
            return self._one(query, study)

    def told(self, study: int, batch: str) -> str | None:
        """Return the transitions stored under an id, as JSON."""
        return self._one("SELECT transitions FROM batches WHERE study = ? AND id = ?", study, batch)

    @contextmanager
    def adding(self, study: int, position: int, batch: str, transitions: str) -> Iterator[None]:
        """Store a batch when the block ends, unless it raises."""
        with self._db:
            row = study, position, batch, transitions
            self._db.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", row)
            yield

    def batches(self, study: int, start: int) -> Iterator[tuple[str, str]]:
        """Yield the id and transitions of each batch, from position `start` on."""
        return self._db.execute(
            "SELECT id, transitions FROM batches WHERE study = ? AND position >= ? "
            "ORDER BY position",
            [study, start],
        )

    def close(self) -> None:
        """Close the connection."""
        self._db.close()

    def _one(self, query: str, *values: Any) -> Any:
        rows = self._db.execute(query, values).fetchall()
        return rows[0][0] if rows else None
