"""Reads the rows of an allocation log as a stream.

The header names the columns Action, Pointer, Size and Stream, in any order, and others are ignored. `deallocate` is
read as `free`. What a spreadsheet does to a log changes nothing: a BOM, UTF-16, CRLF, other delimiters, quotes, blank
or title rows, and sizes such as 1,048,576. Memory grows with the live allocations and the streams, not with the rows.
"""

from __future__ import annotations

import csv
import io
import itertools
import operator
import os
import re
from collections.abc import Iterator

from cukeep._commands.console import Refusal, counted
from cukeep._commands.replay import cells
from cukeep._commands.replay.recording import Recording, Row

COLUMNS = ("action", "pointer", "size", "stream")
HEADER = "Thread,Time,Action,Pointer,Size,Stream"
SNAPSHOTS = "a PyTorch snapshot must be the pickle that _dump_snapshot writes"
DELIMITERS = ",;\t|"
LONGEST_LINE = 65536
MOST_TITLE_LINES = 1000
# How much may pass without a row. A spreadsheet can pad a log with blank rows to its own limit, which is this one.
MAX_GAP_LINES, MAX_GAP_CHARACTERS = 1 << 20, 1 << 25
LOOKS_LIKE_A_ROW = re.compile(r"\b(allocate|deallocate|free)\W+0x", re.IGNORECASE)
# Action, pointer and size as the loggers write them, which needs none of the care of `cells`.
UNTOUCHED = re.compile(r"(?:allocate|deallocate|free),0x[0-9a-f]{1,16},[0-9]{1,18}")


class Log(Recording):
    unit, axis = "line", "Line of the log"

    def __init__(self, name: str, source: io.BufferedReader) -> None:
        """Reads up to the header."""
        super().__init__(name)
        self._source = source
        self._is_unterminated = False
        self._characters = 0
        # The lines and characters up to the latest row.
        self._gap_start = 0, 0
        self._streams: dict[str, int] = {}
        self._sizes = cells.Sizes()
        encoding = "utf-16" if source.peek(1)[:1] in (b"\xff", b"\xfe") else "utf-8-sig"
        # Dropping it would close the source.
        self._text = io.TextIOWrapper(source, encoding, errors="replace")
        self._lines = self._read_lines(self._text)
        try:
            self._delimiter, self._header = self._find_header()
        except UnicodeError:
            raise self._not_text() from None
        self._pick = operator.itemgetter(*map(self._header.index, COLUMNS))

    def extent(self, rows: int) -> str:
        return counted(rows, "row")

    def fraction_done(self) -> float | None:
        size = self._source.seekable() and os.fstat(self._source.fileno()).st_size
        return self._source.tell() / size if size else None

    def _not_text(self) -> Refusal:
        advice = "save a workbook as CSV, and decompress an archive into a pipe"
        return Refusal(f"{self.name} is not CSV text; {advice}; {SNAPSHOTS}")

    def _count(self, text: str) -> None:
        self._characters += len(text)
        lines, characters = self._gap_start
        if self.place - lines > MAX_GAP_LINES or self._characters - characters > MAX_GAP_CHARACTERS:
            limit = f"{MAX_GAP_LINES:,} lines or {MAX_GAP_CHARACTERS:,} characters"
            raise self.refusal(f"over {limit} have passed without a row; if this is a log, cut off what pads it")

    def _read_lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(LONGEST_LINE):
            self.place += 1
            self._count(line)
            if line[-1] != "\n":
                # A crash can also leave half a character, or zeros where the file system had not written yet.
                while line[-1] == "\0" and (rest := text.readline(LONGEST_LINE)):
                    if rest.count("\0") < len(rest):
                        raise self._not_text()
                    self._count(rest)
                if len(line := line.rstrip("\0\ufffd")) == LONGEST_LINE:
                    complaint = f"it has over {LONGEST_LINE:,} characters, so this is no allocation log"
                    raise self.refusal(f"{complaint}; {SNAPSHOTS}" if self.place == 1 else complaint)
                self._is_unterminated = True
            yield line

    def _find_header(self) -> tuple[str, list[str]]:
        is_empty, nearest = True, Refusal(f"{self.name} has no header; a log begins with {HEADER}, and {SNAPSHOTS}")
        for line in itertools.islice(self._lines, MOST_TITLE_LINES):
            if "\0" in line:
                raise self._not_text()
            if LOOKS_LIKE_A_ROW.search(line):
                break
            is_empty &= not line.strip()
            if not any(column in line.lower() for column in COLUMNS):
                continue
            for delimiter in DELIMITERS:
                names = [
                    cells.tidy(cell)
                    for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                ]
                wrong = [column for column in COLUMNS if names.count(column) != 1]
                if not wrong:
                    return delimiter, names
                if len(wrong) <= 2:
                    nearest = self.refusal(f"the header needs one column named {wrong[0].title()}, as in {HEADER}")
        else:
            if is_empty:
                raise Refusal(f"{self.name} is empty; a logger writes its rows when it is flushed, or at a normal exit")
        raise nearest

    def rows(self) -> Iterator[Row]:
        reader = csv.reader(self._lines, delimiter=self._delimiter, skipinitialspace=True)
        width, pick, streams, is_untouched = len(self._header), self._pick, self._streams, UNTOUCHED.fullmatch
        try:
            for row in reader:
                if len(row) == width and not self._is_unterminated:
                    action, pointer, size, stream = pick(row)
                    if stream in streams and is_untouched(f"{action},{pointer},{size}"):
                        self._gap_start = self.place, self._characters
                        yield self.place, cells.ACTIONS[action], int(pointer, 16), int(size), streams[stream]
                        continue
                if parsed := self._parse(row, reader):
                    self._gap_start = self.place, self._characters
                    yield parsed
        except csv.Error as error:
            raise self.refusal(f"it is not CSV ({error}); look for an open quote or binary data up to here") from None
        except ValueError as error:
            raise self.refusal(error) from None

    def _parse(self, row: list[str], rest: Iterator[list[str]]) -> Row | None:
        """Any row but the usual one. None if it holds nothing to replay."""
        if is_blank(row):
            return None
        if any(cell.strip() for cell in row[len(self._header) :]):
            raise ValueError(f"it has {counted(len(row), 'cell')}, and the header has {len(self._header)}")
        action, pointer, size, stream = picked = self._pick(row + [""] * len(self._header))
        tidied = tuple(map(cells.tidy, picked))
        if tidied == COLUMNS:
            self.warn("the header comes again, as if logs were joined; they are replayed as one run")
            return None
        if not all(tidied) or tidied[-1] == "0x":
            self._leave_out_if_last(row, COLUMNS[tidied.index("") if "" in tidied else -1], rest)
            return None
        parsed = self.place, cells.action(action), cells.address("pointer", pointer), self._sizes.read(size)
        number = cells.address("stream", stream)
        if self._is_unterminated and self._header[-1] == "stream":
            if stream not in self._streams:
                self.warn("the last line is left out, because it has no line end and its stream may be cut off")
                return None
            if any(known != stream and known.startswith(stream) for known in self._streams):
                self.warn("the last line has no line end, so its stream may be cut off")
        self._streams[stream] = number
        return *parsed, number

    def _leave_out_if_last(self, row: list[str], missing: str, rest: Iterator[list[str]]) -> None:
        """A spreadsheet pads a line that was cut off and ends it, so the sign of a cut is that nothing follows."""
        line, taken = self.place, sum(cell.rstrip("\n").count("\n") for cell in row)
        if taken or not all(map(is_blank, rest)):
            self.place = line - taken
            raise ValueError("a quote is never closed" if taken else f"it has no {missing}")
        self.warn("the last line is cut off, and is left out", line)


def is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()
