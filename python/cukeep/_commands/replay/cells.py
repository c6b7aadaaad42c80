"""Reads one cell of a log, as cukeep, RMM or a spreadsheet spells it. A ValueError says what is wrong with it."""

import re

from cukeep._commands.console import visible

ALLOCATE, FREE, FAILURE = "allocate", "free", "allocate failure"
ACTIONS = {ALLOCATE: ALLOCATE, FREE: FREE, "deallocate": FREE, FAILURE: FAILURE}

# A spreadsheet keeps 15 digits of a number, so a longer one may have been rounded.
ADDRESS = re.compile(r"0x[0-9a-f]{1,16}|[0-9]{1,15}")
WHOLE = re.compile(r"([0-9]{1,20})(?:[.,]0+)?")
GROUPED = re.compile(r"([1-9][0-9]{0,2}([,. '\u2019])[0-9]{3}(?:\2[0-9]{3}){0,5})(?:(?!\2)[.,]0+)?")
THREE_DECIMALS = re.compile(r"[0-9]+[.,]000")
ROUNDED = re.compile(r"[0-9]+([.,][0-9]+)?e\+?[0-9]+|[0-9]{16,}")


def tidy(cell: str) -> str:
    return " ".join(cell.replace("\ufeff", "").lower().split())


def fault(column: str, cell: str, complaint: str) -> ValueError:
    return ValueError(f'the {column} "{visible(cell, 40)}" {complaint}')


def unreadable(column: str, cell: str, expected: str) -> ValueError:
    if ROUNDED.fullmatch(tidy(cell)):
        advice = "use the original log, or import the column as text"
        return fault(column, cell, f"may have lost digits in a spreadsheet; {advice}")
    return fault(column, cell, f"is not {expected}")


def action(cell: str) -> str:
    if (text := tidy(cell)) not in ACTIONS:
        raise fault("action", cell, f"is not {ALLOCATE}, {FREE} or {FAILURE}")
    return ACTIONS[text]


def address(column: str, cell: str) -> int:
    if (text := tidy(cell)) == "(nil)":
        return 0
    if not ADDRESS.fullmatch(text):
        raise unreadable(column, cell, "an address such as 0x7f3a5c000000")
    return int(text, 16 if "x" in text else 10)


class Sizes:
    """Whether 256,000 has three decimals or a separator of thousands shows only in the sizes before it."""

    def __init__(self) -> None:
        self._may_have_decimals = True

    def read(self, cell: str) -> int:
        text = tidy(cell)
        grouped = GROUPED.fullmatch(text)
        match = grouped or WHOLE.fullmatch(text)
        if grouped and THREE_DECIMALS.fullmatch(text) and self._may_have_decimals:
            raise fault("size", cell, f"could be {text[:-4]} or {text[:-4]}000; save the column without separators")
        if not match or (value := int(re.sub(r"\D", "", match[1]))) >= 1 << 64:
            raise unreadable("size", cell, "a whole number of bytes that fits in 64 bits")
        self._may_have_decimals = text[match.end(1) + 1 :] == "000"
        return value
