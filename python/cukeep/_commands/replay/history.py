"""Works out from the content of a PyTorch memory snapshot what one device's history allocated and reserved.

A snapshot has the segments and their blocks as they were at the dump, and for each device a list of the entries that
led there. That list can begin at any point of the run, so the state at its start is derived from the state at its end.

For a history of the whole run, three figures equal PyTorch's own: the peak of reserved bytes is max_memory_reserved(),
the calls to the driver are num_device_alloc and num_device_free, and the peak of live bytes is
requested_bytes.all.peak. A block stays live until PyTorch completed its free, and each mapping of an expandable segment
counts as one call. A message's "entry 53" is device_traces[device][53].
"""

from __future__ import annotations

import itertools
from array import array
from typing import Any

from cukeep._commands.console import Refusal, counted, in_units, visible
from cukeep._commands.replay.cells import ALLOCATE, FAILURE, FREE

# A row is these words: the entry's index, an index into ACTIONS, the address, the size and the stream.
ACTIONS = ALLOCATE, FREE, FAILURE
ROW_WORDS = 5
RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
KNOWN = {"alloc", "free_requested", "free_completed", "oom", "snapshot", *RESERVES}
GAP_ADVICE = "record without skip_actions, and without a pause before the dump"

Entries = list[dict[str, Any]]
# The size and the stream, by address.
Blocks = dict[int, tuple[int, int]]


def read(content: Any, device: int | None) -> dict[str, Any]:
    # torch.cuda.memory_snapshot() gives only the segments.
    if isinstance(content, list) and all(isinstance(each, dict) and "blocks" in each for each in content):
        content = {"segments": content}
    if not isinstance(content, dict) or "segments" not in content:
        raise Refusal("it is a pickle, but no PyTorch memory snapshot; save one with torch.cuda.memory._dump_snapshot")
    try:
        return History(content["segments"], content.get("device_traces", []), device).summary()
    except KeyError as error:
        raise Refusal(f"it is not laid out as PyTorch's snapshots are: a field {error} is missing") from None
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        raise Refusal(f"it is not laid out as PyTorch's snapshots are: {visible(str(error), 200)}") from None


class History:
    def __init__(self, segments: Entries, traces: list[Entries], device: int | None) -> None:
        self._warnings: list[str] = []
        self._device = self._choose(traces, device)
        self._entries = traces[self._device]
        self._segments = [each for each in segments if each["device"] == self._device]

    def _choose(self, traces: list[Entries], wanted: int | None) -> int:
        # When PyTorch is told to record only the state, it still keeps the latest entry.
        devices = [index for index, entries in enumerate(traces) if len(entries) > 1]
        if not devices:
            advice = 'call torch.cuda.memory._record_memory_history("all") before the work, and dump while it is on'
            raise Refusal(f"it has no history to replay; {advice}")
        listed = visible(", ".join(map(str, devices)), 200)
        if wanted is None:
            wanted = max(devices, key=lambda index: len(traces[index]))
            if len(devices) > 1:
                self._warnings.append(f"devices {listed} have a history; --device chooses another than {wanted}")
        elif wanted not in devices:
            raise Refusal(f"it has no history for device {wanted}, only for {listed}")
        return wanted

    def summary(self) -> dict[str, Any]:
        actions = {entry["action"] for entry in self._entries}
        if unknown := actions - KNOWN:
            self._warnings.append(f"entries of an unknown kind are left out: {visible(', '.join(sorted(unknown)), 80)}")
        if private := sum(each["total_size"] for each in self._segments if any(each.get("segment_pool_id", ()))):
            self._warnings.append(
                f"PyTorch held {in_units(private)} in the private pools of graphs or MemPools; the replay lets any "
                "allocation reuse what they freed, so its footprints can be too low by that much"
            )
        rows, older = self._rows(actions)
        changes = [
            RESERVES[each["action"]] * each["size"] if each["action"] in RESERVES else 0 for each in self._entries
        ]
        start = sum(each["total_size"] for each in self._segments) - sum(changes)
        if older or start > 0:
            live = f"{in_units(sum(size for size, _ in older.values()))} live in {counted(len(older), 'block')}"
            self._warnings.append(
                f"the history begins with {live} and {in_units(max(start, 0))} reserved by PyTorch, whose footprint "
                "thus includes work that is not replayed; for a fair comparison record from the start, without "
                "skip_actions and with a max_entries that holds the run"
            )
        return {
            "device": self._device,
            "entries": len(self._entries),
            "rows": rows.tobytes(),
            "baseline": self._baseline(rows, start, changes),
            "warnings": self._warnings,
        }

    def _blocks_at_the_dump(self) -> tuple[Blocks, set[int]]:
        """Also which of them are freed, and wait for a stream."""
        blocks, waiting = {}, set()
        for segment in self._segments:
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] != "inactive":
                    blocks[address] = block.get("requested_size", block["size"]), segment["stream"]
                    if block["state"] != "active_allocated":
                        waiting.add(address)
                address += block["size"]
        return blocks, waiting

    def _rows(self, actions: set[str]) -> tuple[array[int], Blocks]:
        """Also the blocks that are older than the history, which the first rows allocate."""
        at_the_dump, waiting = self._blocks_at_the_dump()
        # After record_stream a block is in use until its free completes. skip_actions can leave only the requests.
        requested = (entry["addr"] for entry in self._entries if entry["action"] == "free_requested")
        free = "free_completed" if "free_completed" in actions or waiting.issuperset(requested) else "free_requested"
        rows = array("Q")
        older: Blocks = {}
        is_live: dict[int, bool] = {}
        for index, entry in enumerate(self._entries):
            action = entry["action"]
            if action == "oom":
                rows.extend((index, ACTIONS.index(FAILURE), 0, entry["size"], 0))
            elif action in ("alloc", free):
                address, block, allocates = entry["addr"], (entry["size"], entry["stream"]), action == "alloc"
                if is_live.get(address) == allocates:
                    twice = f"{'allocates' if allocates else 'frees'} {address:#x} a second time"
                    raise Refusal(f"entry {index} {twice}, so entries are missing; {GAP_ADVICE}")
                if not allocates and address not in is_live:
                    older[address] = block
                is_live[address] = allocates
                rows.extend((index, ACTIONS.index(ALLOCATE if allocates else FREE), address, *block))
        older.update((address, block) for address, block in at_the_dump.items() if address not in is_live)
        if strays := sum(live != (address in at_the_dump) for address, live in is_live.items()):
            self._warnings.append(
                f"the history and the state at the dump disagree on {counted(strays, 'block')}, so all figures "
                f"may be wrong; {GAP_ADVICE}"
            )
        first = ((0, ACTIONS.index(ALLOCATE), address, *older[address]) for address in sorted(older))
        return array("Q", itertools.chain.from_iterable(first)) + rows, older

    def _baseline(self, rows: array[int], start: int, changes: list[int]) -> tuple[bytes, int, int, int] | None:
        """The bytes reserved after each entry, their peak, and the calls to the driver in each direction."""
        reserved = list(itertools.accumulate(changes, initial=start))
        signs = {ACTIONS.index(ALLOCATE): 1, ACTIONS.index(FREE): -1, ACTIONS.index(FAILURE): 0}
        live = itertools.accumulate(signs[kind] * size for kind, size in zip(rows[1::ROW_WORDS], rows[3::ROW_WORDS]))
        if min(reserved) < 0 or any(held > reserved[index + 1] for index, held in zip(rows[::ROW_WORDS], live)):
            self._warnings.append(f"PyTorch's footprint is not shown, since its segments do not add up; {GAP_ADVICE}")
            return None
        calls = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
        return array("Q", reserved[1:]).tobytes(), max(reserved), *calls
