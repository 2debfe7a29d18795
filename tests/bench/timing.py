"""Taking samples, and printing them."""

import functools
import math
import statistics
import time
from pathlib import Path


class Sample:
    """Seconds, or bytes if `unit` is "B"."""

    def __init__(self, values, unit="s"):
        self.values = sorted(values)
        self.unit = unit
        self.p50 = statistics.median(self.values)
        self.p99 = self.values[math.ceil(0.99 * len(self.values)) - 1]

    def __str__(self):
        return f"{self.show(self.p50)} / {self.show(self.p99)}"

    def show(self, value):
        scaled, unit = (value / 2**20, "MiB") if self.unit == "B" else (value * 1e3, "ms")
        return f"{scaled:,.{max(0, 2 - math.floor(math.log10(scaled)))}f} {unit}"


def measure(action, *, before=None, most=2000, least=7, seconds=2.0):
    """After one call to warm up, times `least` to `most` calls, for about `seconds`."""
    times = []
    deadline = math.inf
    while len(times) <= most and (len(times) <= least or time.monotonic() < deadline):
        if before is not None:
            before()
        start = time.perf_counter()
        kept = action()
        times.append(time.perf_counter() - start)
        # Freeing a result is no part of making it.
        del kept
        deadline = min(deadline, time.monotonic() + seconds)
    return Sample(times[1:])


def in_turns(*sides, turns=6, seconds=3.0):
    """Measures each side a little at a time, so that a drift in the machine's speed falls on all alike."""
    rounds = [[side(seconds=seconds / turns, least=2) for side in sides] for _ in range(turns)]
    return [Sample([value for part in parts for value in part.values]) for parts in zip(*rounds, strict=True)]


def timing(action, **options):
    """A side for `in_turns`."""
    return functools.partial(measure, action, **options)


def private_memory(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Private_"))


def print_table(header, rows):
    rows = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(header))]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print(flush=True)
