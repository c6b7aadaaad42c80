"""python -m cukeep replay on logs that were saved again, cut off, joined or damaged."""

import csv
import functools
import gzip
import io

import pytest
from pythontest import on_wheel
from replaytest import HEADER, OURS, REPLAY, assert_refused, figures, on_endless_input, replay, row, save, summary

TEXT = OURS.read_text()
LINES = TEXT.splitlines(keepends=True)
TITLE = 'Allocations; "run 3\n\n,,,,,\n'


def saved_again(change=lambda cells: cells, size=str, **dialect):
    header, *rows = csv.reader(LINES)
    rows = [[*cells[:4], size(int(cells[4])), cells[5]] for cells in rows]
    csv.writer(text := io.StringIO(), **dialect).writerows(map(change, [header, *rows]))
    return text.getvalue()


@functools.cache
def original():
    return summary(replay(OURS))


SAME = {
    "bom and crlf": "\ufeff" + saved_again(),
    "carriage returns": saved_again(lineterminator="\r"),
    "doubled carriage returns": saved_again(lineterminator="\r\r\n"),
    "semicolons": "sep=;\n" + saved_again(delimiter=";").replace(".", ","),
    "unicode text": saved_again(delimiter="\t").encode("utf-16"),
    "big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "title rows": TITLE + TEXT,
    "a title in a code page": "Größe\n".encode("cp1252") + TEXT.encode(),
    "blank rows": TEXT.replace("\n", "\n\n,,,,,\n"),
    "deallocate": TEXT.replace(",free,", ",deallocate,"),
    "deallocate in upper case": TEXT.replace(",free,", ",deallocate,").upper(),
    "a title that begins as a pickle does": "€ 100\n".encode("cp1252") + TEXT.encode(),
    "upper case": TEXT.upper(),
    "quotes": saved_again(quoting=csv.QUOTE_ALL),
    "spaces": TEXT.replace(",", " , "),
    "other columns": saved_again(lambda cells: ["note", *reversed(cells[2:]), ""]),
    "thousands": saved_again(size="{:,}".format),
    "points for thousands": saved_again(size=lambda size: f"{size:_},00".replace("_", "."), delimiter=";"),
    "decimals": saved_again(size="{:.1f}".format),
    "no last line end": TEXT.rstrip(),
    "zeros after a crash": TEXT + "\0" * 200_000,
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_result(name, tmp_path):
    result = replay(save(tmp_path, SAME[name]))
    assert (result.returncode, result.stderr, summary(result)) == (0, "", original())


def test_a_last_line_cut_anywhere_is_left_out_with_a_warning(tmp_path):
    start, last = "".join(LINES[:3]), LINES[3].rstrip()
    ends = [last[:length] for length in (2, 12, 25, 30, 37, 45, 48, 51, 52, 53, 54, 58, len(last) - 1)]
    padded_by_a_spreadsheet = last[:48] + ",\r\n\r\n"
    for log in [
        *((start + end).encode() for end in [*ends, last[:48] + "\0" * 99, padded_by_a_spreadsheet]),
        (start + last).encode("utf-16")[:-1],
    ]:
        result = replay(save(tmp_path, log), "plain")
        assert (result.returncode, figures(result)) == (0, {"plain": ((2 << 20) + 4096, 2, 0)}), log
        assert result.stdout.startswith("2 rows") and "log.csv, line 4: the last line is " in result.stderr


FIRST = HEADER + row("allocate", 0x100, 1000)
WARNED = {
    "line 3 and 1 more: a free has no allocation": FIRST + row("free", 0x200, 8) * 2 + row("free", 0x100, 1000),
    "line 3: a free has another size": FIRST + row("free", 0x100, 999),
    "line 3: the header comes again": FIRST + "\ufeff" + HEADER + row("free", 0x100, 1000),
    "line 3: an allocation failed": FIRST + row("allocate failure", 0, 1 << 40) + row("free", 0x100, 1000),
}


@pytest.mark.parametrize("warning", WARNED)
def test_a_warning(warning, tmp_path):
    result = replay(save(tmp_path, WARNED[warning]), "plain")
    assert (result.returncode, figures(result)) == (0, {"plain": (1000, 1, 1)})
    assert result.stderr.count("\n") == 1 and warning in result.stderr and "0 B at the end" in result.stdout


def test_rmms_default_stream_may_be_the_start_of_another(tmp_path):
    result = replay(
        save(tmp_path, HEADER, "1,2,allocate,0x10,8,0\n1,2,allocate,0x20,8,0x40\n1,2,free,0x20,8,0"), "plain"
    )
    assert figures(result) == {"plain": (16, 2, 1)} and "line 4: the last line has no line end" in result.stderr


def test_empty_allocations_and_the_default_streams_spellings(tmp_path):
    empty = "1,2,allocate,(nil),0,0\n" * 2 + "1,2,free,(nil),0,0\n"
    streams = (f"1,2,allocate,{index + 1},8,{name}\n" for index, name in enumerate(["0", "0x0", "(nil)", "0x1"]))
    result = replay(save(tmp_path, HEADER, empty, *streams))
    assert result.stderr == "" and result.stdout.startswith("7 rows, with 4 allocations on 1 stream\n")


def third(line):
    return f"{FIRST}{line}\n{row('free', 0x100, 1000)}"


REFUSED = {
    'line 3: the pointer "1.4E+14" may have lost digits': third("7,0,allocate,1.4E+14,8,0x0"),
    'line 3: the pointer "1,4E+14" may have lost digits': f'{FIRST}7,0,allocate,"1,4E+14",8,0x0',
    'line 3: the pointer "1400000000000000000" may have lost': third("7,0,allocate,1400000000000000000,8,0x0"),
    'line 6: the size "1.07E+09" may have lost digits': TITLE + third("7,0,allocate,0x200,1.07E+09,0x0"),
    'line 3: the stream "9.4E+13" may have lost digits': third("7,0,allocate,0x200,8,9.4E+13"),
    'line 2: the size "256.000" could be 256 or 256000': HEADER + row("allocate", 16, "256.000"),
    'line 3: the size "8.000" could be': HEADER + row("allocate", 16, "4096.000") + row("allocate", 32, "8.000"),
    'line 3: the size "-8" is not a whole number': third("7,0,allocate,0x200,-8,0x0"),
    'line 3: the size "1.5" is not a whole number': third("7,0,allocate,0x200,1.5,0x0"),
    'line 3: the size "18446744073709551616"': FIRST + row("allocate", 16, 1 << 64),
    'line 3: the action "\\x1b[31mfree" is not': third("7,0,\x1b[31mfree,0x200,8,0x0"),
    "line 3: more bytes are live than": FIRST + row("allocate", 16, 2**64 - 1),
    "line 3: it has 7 cells, and the header has 6": third("7,0,allocate,0x200,1,024,0x0"),
    "line 3: it has no size": third("7,0,allocate,0x200"),
    "line 3: a quote is never closed": third('7,"0,allocate,0x200,8,0x0'),
    "look for an open quote": third('7,"0') + row("free", 0, 0) * 9000,
    "line 3: 8 bytes are allocated at a null pointer": third("7,0,allocate,(nil),8,0x0"),
    "line 24: 0x7fefb1c00000 is allocated again without a free": TEXT * 2,
    "line 3: it has over 65,536 characters": third("7" * 5_000_000),
    "line 1: the header needs one column named Size": TEXT.replace("Size", "Bytes"),
    "line 1: the header needs one column named Pointer": TEXT.replace("Time", "pointer"),
    "log.csv has no header; a log begins with Thread": "".join(LINES[1:]) + TEXT,
    "log.csv is empty": "",
    "log.csv is not CSV text": gzip.compress(TEXT.encode(), mtime=0),
    "is not CSV text; save": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal(message, tmp_path):
    assert_refused(replay(save(tmp_path, REFUSED[message])), message)


def test_zeros_inside_a_log_on_each_python(python, tmp_path):
    """The csv module refuses them itself before 3.11."""
    log = save(tmp_path, third("7,0,allocate,0x200\0\0,8,0x0"))
    assert_refused(on_wheel(python, "-m", "cukeep", "replay", log), "log.csv, line 3: ")


GAP = "over 1,048,576 lines or 33,554,432 characters have passed without a row"
ENDLESS = {
    "zeros": ("", "\0", GAP),
    "zeros after rows": (FIRST, "\0", GAP),
    "one line": ("", "x", "line 1: it has over 65,536 characters"),
    "lines of text": ("", "y\n", "has no header"),
    "blank lines": (FIRST, "\n", GAP),
    "blank lines after a cut": (FIRST + "7,0,free\n", "\n", GAP),
    "headers": (FIRST, HEADER, GAP),
    "one row of many lines": (FIRST + '"', '\n"' + "," * 999 + '"', GAP),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_endless_input_is_refused(name):
    start, repeated, message = ENDLESS[name]
    assert_refused(on_endless_input(REPLAY, start.encode(), repeated.encode()), message)


def test_the_limits_are_on_a_gap_and_not_on_the_log(tmp_path):
    gap = " " * 49 + "\n"
    rows = (row(action, 0x100, 1000) + gap * 400_000 for action in ("allocate", "free", "allocate"))
    assert figures(replay(save(tmp_path, HEADER, *rows), "plain")) == {"plain": (1000, 2, 1)}


def test_what_is_no_file(tmp_path):
    assert_refused(replay(tmp_path / "absent.csv"), "absent.csv: No such file")
    assert_refused(replay(tmp_path), "Is a directory")
    assert_refused(replay("-"), "standard input is empty")
