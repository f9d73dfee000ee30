"""Writes the logs as a table."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from renom_like._paths import FilePath, local_path
from renom_like.callbacks._base import Callback
from renom_like.saving._atomic import replacing

Row = list[str]
_MISSING = "NA"
# Bytes that are no UTF-8 pass through unchanged.
_ERRORS = "surrogateescape"


class CSVLogger(Callback):
    """Writes a row for each epoch, as soon as it ends. A value that an epoch lacks is NA.

    With `append`, values go under the file's own headings. A log that has none gets a new column.
    """

    _STATE = ("_records", "_place")

    def __init__(self, filename: FilePath, separator: str = ",", append: bool = False) -> None:
        if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f'separator is one character, such as "," or ";", not {separator!r}.')
        self.filename = local_path(filename)
        self.separator = separator
        self.append = append

    def on_train_begin(self, logs: Any = None) -> None:
        self.filename.parent.mkdir(parents=True, exist_ok=True)
        # Nothing is erased yet, since a backup may be about to say that the run goes on.
        self.filename.open("a").close()
        # This run's cells by heading, and how many of the file's rows come before them.
        self._records: list[dict[str, str]] = []
        self._place = len(self._read()[1]) if self.append else 0
        # The names of the file's columns, from the first row that is written.
        self._names: Row | None = None
        self._is_resumed = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        record = {"epoch": str(epoch)} | {_as_text(str(k)): _cell(v) for k, v in logs.items()}
        if self._names is None or not record.keys() <= set(self._names):
            self._make_columns(record)
        with self.filename.open("ab") as file:
            file.write(self._encoded([self._row(record)]))
        self._records.append(record)

    def _row(self, record: dict[str, str]) -> Row:
        return [record.get(name, _MISSING) for name in self._names or ()]

    def _make_columns(self, record: dict[str, str]) -> None:
        """Get the file ready for this record. It is rewritten only if it must change."""
        is_first = self._names is None
        header, rows = self._read() if self.append or not is_first else (["epoch"], [])
        names = [_as_text(name.strip(" ")) if name not in record else name for name in header]
        count, lost = len(rows), []
        if is_first and self._is_resumed:
            lost = self._reconcile(rows, names.index("epoch"), record["epoch"])
        wanted = set(record).union(*lost)
        if self.params.get("validates") and not any(name.startswith("val_") for name in wanted):
            foreseen = wanted - {"epoch", "learning_rate"} if not self._records else ()
            wanted.update(f"val_{name}" for name in foreseen)
        new = sorted(wanted.difference(names))
        self._names = names + new
        if new or lost or len(rows) < count or not rows:
            rows = [row[: len(header)] for row in rows]
            rows = [row + [_MISSING] * (len(self._names) - len(row)) for row in rows]
            self._replace(self._encoded([header + new, *rows, *map(self._row, lost)]))
        elif not self.filename.read_bytes().endswith((b"\n", b"\r")):
            with self.filename.open("ab") as file:
                file.write(b"\r\n")

    def _reconcile(self, rows: list[Row], column: int, epoch: str) -> list[dict[str, str]]:
        """Drop a row that was written after the backup. Return the records that the file lacks."""
        epochs = ["".join(row[column : column + 1]) for row in rows]
        end = self._place + len(self._records)
        if epochs[self._place : end] != [each["epoch"] for each in self._records]:
            self._place = len(rows)
            return self._records
        if epochs[end : end + 1] == [epoch]:
            del rows[end]
        return []

    def _replace(self, table: bytes) -> None:
        if (self.append or self._records) and self.filename.is_file():
            with replacing(self.filename) as file:
                file.write(table)
        else:
            self.filename.write_bytes(table)

    def _read(self, size: int | None = None) -> tuple[Row, list[Row]]:
        """The headings and the rows, if values can be added to them."""
        text = self.filename.read_bytes()[:size] if self.filename.is_file() else b""
        lines = io.StringIO(text.decode("utf-8-sig", _ERRORS), newline="")
        reader = csv.reader(lines, delimiter=self.separator, strict=True)
        try:
            header, *rows = [row for row in reader if "".join(row).strip()] or [["epoch"]]
        except csv.Error as error:
            raise self._refusal(f"line {reader.line_num} cannot be read: {error}") from None
        if "epoch" not in (name.strip(" ") for name in header):
            raise self._refusal(f'its first line has no column "epoch", but {header!r:.200}')
        for row in rows:
            if any(row[len(header) :]):
                raise self._refusal(f"the row {row!r:.200} has more values than there are columns")
        return header, rows

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"CSVLogger cannot append to {self.filename} with separator={self.separator!r}: "
            f"{reason}. Give the separator that the file has, save it as UTF-8 with the headings "
            "first, or log to another file."
        )

    def _encoded(self, rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator).writerows(rows)
        return text.getvalue().encode("utf-8", _ERRORS)

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state | {"_names": None, "_is_resumed": True})

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        """Format version 1 kept the length of the file."""
        header, rows = self._read(state["_size"])
        records = [dict(zip(header, row, strict=False)) for row in rows]
        return state | {"_place": 0, "_records": records}


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _as_text(value)
    is_array = hasattr(value, "shape") and not np.isscalar(value)
    return str(np.asarray(value).tolist() if is_array else value)  # NumPy prints with gaps


def _as_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
