"""Reading studies in SQLite. Every answer is committed before the next ECG is shown."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.errors import InputError, check_range
from ecgcore.core.hashing import compute_digest
from ecgcore.core.recording import Recording
from ecgcore.core.storage import FORMAT_VERSION, get_data_directory

_SCHEMA = """
CREATE TABLE IF NOT EXISTS study (id INTEGER PRIMARY KEY, title TEXT UNIQUE NOT NULL, about TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS item (
    study INTEGER REFERENCES study, number INTEGER, name TEXT, diagnosis TEXT, generated INTEGER, signal BLOB,
    PRIMARY KEY (study, number));
CREATE TABLE IF NOT EXISTS answer (
    study INTEGER, number INTEGER, reader TEXT, said_generated INTEGER, confidence INTEGER, diagnosis TEXT,
    answered_at TEXT DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (study, number, reader),
    FOREIGN KEY (study, number) REFERENCES item);
"""
_ANSWERS_QUERY = """
SELECT reader, number, name, item.diagnosis, generated, said_generated, confidence,
    answer.diagnosis AS reader_diagnosis, answered_at
FROM answer JOIN item USING (study, number) WHERE study = ? ORDER BY reader, number
"""
_SIGNAL_DTYPE = "<f4"
# How long a transaction waits for another reader's lock.
_LOCK_TIMEOUT_S = 30


@dataclass(frozen=True)
class StudyItem:
    """One ECG of a study, with whether it is generated and its diagnosis, which readers do not see."""

    recording: Recording
    generated: bool
    diagnosis: str = ""


def _normalize_reader_name(reader: str) -> str:
    """Fold case and whitespace, so that a reader can resume with either changed."""
    normalized_name = " ".join(reader.split()).casefold()
    if not normalized_name:
        raise InputError("reader must be a name or initials; got an empty string.")
    return normalized_name


def _read_metadata(connection: sqlite3.Connection, study: int) -> dict[str, Any]:
    (metadata_json,) = connection.execute("SELECT about FROM study WHERE id = ?", (study,)).fetchone()
    return dict(json.loads(metadata_json))


class StudyStore:
    """A database of reading studies. In its methods, `study` is a study's ID and `number` an item's index in it.

    Parameters
    ----------
    path : Path, optional
        The SQLite file. The default is ``studies.sqlite`` in the data directory.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or get_data_directory() / "studies.sqlite"

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_S)) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise InputError(f"{self.path.name} has format version {version}; upgrade ecgcore to open it.")
                if version == 0:
                    connection.executescript(
                        f"BEGIN IMMEDIATE; {_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                    )
                connection.execute("PRAGMA foreign_keys = ON")
                with connection:
                    yield connection
        except (OSError, sqlite3.DatabaseError) as error:
            raise InputError(f"Cannot use the study database {self.path}: {error}.") from error

    def list_titles(self) -> dict[int, str]:
        """Return the title of each study by its ID, newest first."""
        if not self.path.is_file():
            return {}
        with self._open_transaction() as connection:
            return dict(connection.execute("SELECT id, title FROM study ORDER BY id DESC"))

    def create(self, title: str, items: Sequence[StudyItem], notes: Sequence[str] = ()) -> int:
        """Store a study and return its ID. `items` must have the same sampling rate, length, unit and leads."""
        title = title.strip()
        if not title or title in self.list_titles().values():
            raise InputError(f"title must be nonempty and differ from that of every other study; got {title!r}.")
        first_recording = items[0].recording
        metadata = {
            "fs": first_recording.fs,
            "leads": first_recording.lead_names,
            "units": first_recording.units,
            "size": len(items),
            "notes": list(notes),
        }
        with self._open_transaction() as connection:
            cursor = connection.execute("INSERT INTO study (title, about) VALUES (?, ?)", (title, json.dumps(metadata)))
            study = cursor.lastrowid
            assert study is not None
            for number, item in enumerate(items):
                signal_bytes = item.recording.signal.astype(_SIGNAL_DTYPE).tobytes()
                connection.execute(
                    "INSERT INTO item VALUES (?, ?, ?, ?, ?, ?)",
                    (study, number, item.recording.name, item.diagnosis, item.generated, signal_bytes),
                )
        return study

    def get_notes(self, study: int) -> list[str]:
        """Return the notes that were passed to `create`."""
        with self._open_transaction() as connection:
            return list(_read_metadata(connection, study)["notes"])

    def get_item_count(self, study: int) -> int:
        """Return the number of ECGs in the study."""
        with self._open_transaction() as connection:
            return int(_read_metadata(connection, study)["size"])

    def get_blinded_recording(self, study: int, number: int) -> Recording:
        """Return an item's waveform, without its name or any other metadata that identifies its source."""
        with self._open_transaction() as connection:
            metadata = _read_metadata(connection, study)
            cursor = connection.execute("SELECT signal FROM item WHERE study = ? AND number = ?", (study, number))
            (signal_bytes,) = cursor.fetchone()
        signal = np.frombuffer(signal_bytes, _SIGNAL_DTYPE).reshape(len(metadata["leads"]), -1)
        return Recording(signal, metadata["fs"], tuple(metadata["leads"]), metadata["units"])

    def list_remaining_items(self, study: int, reader: str) -> tuple[list[int], int]:
        """Return the items that `reader` has not answered, in a fixed order for that reader, and the study's size."""
        reader = _normalize_reader_name(reader)
        with self._open_transaction() as connection:
            size = _read_metadata(connection, study)["size"]
            cursor = connection.execute("SELECT number FROM answer WHERE study = ? AND reader = ?", (study, reader))
            remaining_numbers = set(range(size)) - {number for (number,) in cursor}
        return sorted(remaining_numbers, key=lambda number: compute_digest(study, reader, number)), size

    def record_answer(
        self, study: int, reader: str, number: int, *, said_generated: bool, confidence: int, diagnosis: str = ""
    ) -> None:
        """Store an answer with a `confidence` from 1 to 5. A reader's later answers to the same item are ignored."""
        check_range("confidence", confidence, 1, 5, whole=True)
        with self._open_transaction() as connection:
            connection.execute(
                "INSERT OR IGNORE INTO answer (study, number, reader, said_generated, confidence, diagnosis) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                (study, number, _normalize_reader_name(reader), said_generated, confidence, diagnosis),
            )

    def get_answers(self, study: int) -> pd.DataFrame:
        """Return every answer, joined with its item's name, diagnosis and kind."""
        with self._open_transaction() as connection:
            answers = pd.read_sql_query(_ANSWERS_QUERY, connection, params=(study,))
        return answers.astype({"generated": bool, "said_generated": bool})
