"""Reads the dynamic symbols of a 64-bit little-endian ELF file."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DYNAMIC_SYMBOLS = 11
VERSION_DEFINITIONS = 0x6FFFFFFD
VERSION_NEEDS = 0x6FFFFFFE
VERSION_INDEXES = 0x6FFFFFFF


class Symbol(NamedTuple):
    name: str
    version: str | None


class Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int
    info: int


class Elf:
    """A file's `imports`, its `exports` and its mapped `data`. ValueError if it is no such file, or is damaged."""

    def __init__(self, path: Path) -> None:
        self.imports: set[Symbol] = set()
        self.exports: set[Symbol] = set()
        with path.open("rb") as file:
            if file.read(6) != b"\x7fELF\x02\x01":
                raise ValueError(f"{path} is not a 64-bit ELF file; for a script, name its interpreter or modules")
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            start, size, count = struct.unpack_from("<40xQ10xHH", self.data)
            rows = (struct.unpack_from("<4xI16xQQII", self.data, start + size * index) for index in range(count))
            self._sections = [Section(*row) for row in rows]
            if not self._sections:
                raise ValueError(f"{path} has no section headers, so its symbols cannot be read")
            for table in self._of_kind(DYNAMIC_SYMBOLS):
                self._read_symbols(table)
        except (struct.error, IndexError, OverflowError) as error:
            raise ValueError(f"{path} is damaged or cut short") from error

    def contains(self, text: str) -> bool:
        return self.data.find(text.encode()) >= 0

    def _of_kind(self, kind: int) -> list[Section]:
        return [section for section in self._sections if section.kind == kind]

    def _string(self, user: Section, offset: int) -> str:
        start = self._sections[user.link].offset + offset
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")

    def _chain(self, offset: int, count: int, layout: str) -> Iterator[tuple[int, ...]]:
        """The offset and fields of each record of a list, in which the last field leads to the next."""
        for _ in range(count):
            *fields, step = struct.unpack_from(layout, self.data, offset)
            yield (offset, *fields)
            if not step:
                break
            offset += step

    def _versions(self) -> Iterator[tuple[int, str]]:
        for section in self._of_kind(VERSION_DEFINITIONS):
            for offset, index, names in self._chain(section.offset, section.info, "<4xH6xII"):
                if index > 1:  # the first is the file's own name
                    yield index, self._string(section, *struct.unpack_from("<I", self.data, offset + names))
        for section in self._of_kind(VERSION_NEEDS):
            for offset, count, first in self._chain(section.offset, section.info, "<2xH4xII"):
                for _, index, name in self._chain(offset + first, count, "<6xHII"):
                    yield index, self._string(section, name)

    def _read_symbols(self, table: Section) -> None:
        versions, indexes = dict(self._versions()), self._of_kind(VERSION_INDEXES)
        rows = struct.iter_unpack("<I2xH16x", self.data[table.offset : table.offset + table.size])
        for number, (name, section) in enumerate(rows):
            index = struct.unpack_from("<H", self.data, indexes[0].offset + 2 * number)[0] if indexes else 0
            symbol = Symbol(self._string(table, name), versions.get(index & 0x7FFF))
            (self.exports if section else self.imports).add(symbol)
