"""A node of the picture: one object, or many that are alike."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple


class Status(enum.Enum):
    """Why an object is still there."""

    IN_USE = "held by the program"
    KEPT = "kept by cukeep"
    DESTROYED = "destroyed, but still needed"
    QUEUED = "queued for release"
    ABANDONED = "abandoned"


class Traits(NamedTuple):
    """What the objects of a group always have in common."""

    kind: str
    type: str | None
    status: Status
    waits_for: str | None
    device: int | None


class Group:
    """`parents` and `holders` are indices into the list that the group is in."""

    __slots__ = ("bytes", "count", "holders", "labels", "origins", "parents", "traits")

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.count = 0
        self.bytes: int | None = None
        # None stands for the objects that have none.
        self.labels: Collection[str | None] = ()
        self.origins: Collection[str | None] = ()
        self.parents: Collection[int] = ()
        # The dependants that keep a destroyed object alive.
        self.holders: Collection[int] = ()
