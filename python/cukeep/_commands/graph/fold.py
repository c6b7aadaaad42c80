"""Folds like objects together, further and further until the picture can be read. Each pass takes linear time."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from cukeep._commands.console import Refusal
from cukeep._commands.graph.group import Group

MOST_NODES, MOST_EDGES, MOST_LEVELS = 40, 160, 16
# Where like objects have many labels, this many keep a node of their own.
KEPT_LABELS = 3


def readable(objects: list[Group]) -> tuple[list[Group], str]:
    """The nodes, and words for what had to be given up."""
    groups = merge(objects, by_parents(objects, [frozenset(each.labels) for each in objects]))
    if fits(groups):
        return groups, ""
    unlabelled = [None] * len(groups)
    labels = largest_labels(groups, by_parents(groups, unlabelled))
    if fits(folded := merge(groups, by_parents(groups, labels))):
        return folded, "To fit, like objects are folded across labels, except for the largest."
    traits = [group.traits for group in groups]
    if fits(folded := merge(groups, zip(traits, largest_labels(groups, traits)))):
        return folded, "To fit, like objects are folded across parents, and across labels except for the largest."
    folded = merge(groups, traits)
    if len(folded) <= 3 * MOST_NODES and edges(folded) <= 3 * MOST_EDGES:
        return folded, "To fit, like objects are folded across parents and labels."
    raise Refusal(
        f"too varied to draw: without regard to labels and parents there are still {len(folded):,} sorts of object, "
        f"with {edges(folded):,} arrows; keep only some of the objects, such as one device's"
    )


def edges(groups: Sequence[Group]) -> int:
    return sum(len(group.parents) for group in groups)


def fits(groups: Sequence[Group]) -> bool:
    return len(groups) <= MOST_NODES and edges(groups) <= MOST_EDGES and max(levels(groups), default=0) <= MOST_LEVELS


def levels(groups: Sequence[Group]) -> list[int]:
    """The length of each group's longest line of parents."""
    found = [0] * len(groups)
    for index in parents_first(groups):
        found[index] = max((found[parent] + 1 for parent in groups[index].parents), default=0)
    return found


def parents_first(groups: Sequence[Group]) -> list[int]:
    """Leaves out what is in or below a cycle, as a snapshot taken while edges changed may have."""
    children = defaultdict(list)
    for index, group in enumerate(groups):
        for parent in group.parents:
            children[parent].append(index)
    waiting = [len(group.parents) for group in groups]
    order = [index for index, count in enumerate(waiting) if not count]
    for index in order:
        for child in children.get(index, ()):
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    return order


def by_parents(groups: Sequence[Group], labels: Sequence[Hashable]) -> list[int]:
    """Gives groups the same number if they have the same traits and labels, and parents with the same numbers."""
    numbers = [-1 - index for index in range(len(groups))]
    known: dict[Hashable, int] = {}
    for index in parents_first(groups):
        group = groups[index]
        key = group.traits, labels[index], frozenset([numbers[parent] for parent in group.parents])
        numbers[index] = known.setdefault(key, len(known))
    return numbers


def largest_labels(groups: Sequence[Group], keys: Sequence[Hashable]) -> list[Hashable]:
    """Each group's label if it is one of few, or of the largest, among the groups with its key. Otherwise 0."""
    labels = [next(iter(group.labels)) for group in groups]
    weights: dict[Hashable, dict[str | None, tuple[int, int]]] = defaultdict(dict)
    for group, key, label in zip(groups, keys, labels):
        size, count = weights[key].get(label, (0, 0))
        weights[key][label] = size + (group.bytes or 0), count + group.count
    kept = {key: outstanding(each) for key, each in weights.items()}
    return [label if label in kept[key] else 0 for key, label in zip(keys, labels)]


def outstanding(weights: dict[str | None, tuple[int, int]]) -> list[str | None]:
    largest = heapq.nlargest(KEPT_LABELS + 1, weights, key=weights.__getitem__)
    if len(weights) == len(largest):
        return largest
    return [label for label in largest if weights[label] > weights[largest[-1]]]


def merge(groups: Sequence[Group], keys: Iterable[Hashable]) -> list[Group]:
    """A group for each key."""
    known: dict[Hashable, int] = {}
    places = [known.setdefault(key, len(known)) for key in keys]
    members: list[list[Group]] = [[] for _ in known]
    for group, place in zip(groups, places):
        members[place].append(group)
    return [combine(each, places) for each in members]


def combine(members: Sequence[Group], places: Sequence[int]) -> Group:
    whole = Group(members[0].traits)
    whole.count = sum(each.count for each in members)
    sizes = [each.bytes for each in members if each.bytes is not None]
    whole.bytes = sum(sizes) if sizes else None
    whole.labels = tuple(dict.fromkeys(label for each in members for label in each.labels))
    whole.origins = tuple({origin for each in members for origin in each.origins})
    whole.parents = tuple({places[parent] for each in members for parent in each.parents})
    whole.holders = tuple({places[holder] for each in members for holder in each.holders})
    return whole
