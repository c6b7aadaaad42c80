"""The C API's structs, as cukeep.h describes them. Like those they may grow, so they are not tuples."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Counters:
    """Counts of objects, not of ids. A queued object is still live."""

    live: int
    released: int
    queued: int
    abandoned: int
    failed: int
    stale_destroys: int


@dataclass(frozen=True)
class PoolUsage:
    """In bytes."""

    in_use: int
    reserved: int
    largest_free: int


@dataclass(frozen=True)
class Statistics:
    """In a scope, a current figure is negative if more was freed than allocated."""

    current_bytes: int
    peak_bytes: int
    total_bytes: int
    current_count: int
    peak_count: int
    total_count: int


@dataclass(frozen=True)
class Allocation:
    """An allocation that a tracking adaptor knows to be outstanding."""

    pointer: int
    size: int
