"""Says on standard error how far a long replay has come."""

from __future__ import annotations

import sys

from cukeep._commands.replay.recording import Recording

ROWS_BEFORE_THE_FIRST = 100_000
ROWS_BETWEEN_LINES = 1_000_000


class Progress:
    """A terminal gets one line that is rewritten and then erased. Anything else gets a line for each million rows."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._is_terminal = sys.stderr.isatty()
        self._due = ROWS_BEFORE_THE_FIRST if self._is_terminal else ROWS_BETWEEN_LINES
        self._width = 0

    def show(self, rows: int) -> None:
        if rows < self._due:
            return
        text = f"{rows:,} rows"
        if (fraction := self._recording.fraction_done()) is not None:
            text += f", {fraction:.0%}"
        if self._is_terminal:
            self._width = len(text)
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
        else:
            self._due += ROWS_BETWEEN_LINES
            print(text, file=sys.stderr)

    def close(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
