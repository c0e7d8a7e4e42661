"""Timing and tables."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from servers import Server

ROUNDS = 5
RUN_SECONDS = 1


@dataclass
class Subject:
    server: Server
    run: Callable[[], int]
    """Sends load for a while, and returns how many calls were answered."""
    calls: int = 0

    def microseconds_a_call(self) -> float:
        before = self.server.cpu_seconds()
        calls = self.run()
        self.calls += calls
        return (self.server.cpu_seconds() - before) / calls * 1e6


def race(*subjects: Subject) -> list[float]:
    """Each one's median CPU time a call, after a round to warm up. They take turns, so that
    whatever else the machine does falls on all of them."""
    rounds = [
        [each.microseconds_a_call() for each in subjects] for _ in range(1 + ROUNDS)
    ]
    return [median(times) for times in zip(*rounds[1:])]


def table(title: str, *columns: str) -> None:
    print(
        f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True
    )


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def comparison(title: str) -> None:
    table(title, "Work", "Peer", "tokenweir", "The peer", "Ratio")


def compare(work: str, peer: str, ours: float, theirs: float) -> None:
    ratio = f"{ours / theirs:.2f}×" if ours * 10 > theirs else f"1/{theirs / ours:.0f}"
    row(work, peer, f"{ours:,.1f}", f"{theirs:,.1f}", ratio)
