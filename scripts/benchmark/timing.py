"""Races between two statements, printed as Markdown tables.

Each figure is the median of many short rounds. The two sides of a race run back to back in each
round, and their ratio is taken there, so that a slow spell of the machine cancels out.
"""

import contextlib
import operator
import timeit
from statistics import median
from typing import Any, NamedTuple

import torch

ROUND_SECONDS = 0.002
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
ERA = (RELEASE >= (2, 14)) + (RELEASE >= (2, 16))

Floor = float | None


class Race(NamedTuple):
    label: str
    ours: str
    peer: str
    # The least ratio wanted on torch 2.11 to 2.13, on 2.14 and 2.15, and from 2.16 on.
    floors: tuple[Floor, Floor, Floor] = (None, None, None)
    within: str = ""  # A context that both sides run in.


def always(floor: float) -> tuple[float, float, float]:
    return floor, floor, floor


def seconds_for(timer: timeit.Timer) -> float:
    count = 1 if min(timer.repeat(3, 1)) > ROUND_SECONDS / 10 else 50
    return min(timer.repeat(3, count)) / count


class Bench:
    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.results: dict[str, dict[str, list[float]]] = {}
        self.names: dict[str, Any] = {}

    def time(self, statements: list[str], contexts: list[str] | None = None) -> list[list[float]]:
        """Each statement's nanoseconds in each round, the loop's own few included."""
        timers = [timeit.Timer(text, globals=self.names) for text in statements]
        times: list[list[float]] = [[] for _ in timers]
        calls = [0] * len(timers)
        for _ in range(self.rounds):
            for i, timer in enumerate(timers):
                with (
                    eval(contexts[i], self.names)
                    if contexts and contexts[i]
                    else contextlib.nullcontext()
                ):
                    calls[i] = calls[i] or max(1, int(ROUND_SECONDS / seconds_for(timer)))
                    times[i].append(timer.timeit(calls[i]) / calls[i] * 1e9)
        return times

    def race(self, title: str, entries: list[Race]) -> None:
        statements = [text for race in entries for text in (race.ours, race.peer)]
        times = self.time(statements, [race.within for race in entries for _ in range(2)])
        print(f"\n| {title}; peer | ours, ns | peer, ns | times faster | floor |")
        print("|---|--|--|--|--|")
        for race, ours, peer in zip(entries, times[::2], times[1::2], strict=True):
            ratio, target = median(map(operator.truediv, peer, ours)), race.floors[ERA]
            self.results.setdefault(title.partition(",")[0], {})[race.label] = [
                median(ours),
                median(peer),
                ratio,
            ]
            verdict = f"{target:.3g} {'met' if ratio >= target else 'MISSED'}" if target else ""
            costs = f"{median(ours):.0f} | {median(peer):.0f}"
            print(f"| {race.label} | {costs} | {ratio:.2f} | {verdict} |")

    def sweep(self, title: str, statement: str, cases: dict[Any, object]) -> None:
        self.names |= {f"case_{key}": case for key, case in cases.items()}
        times = self.time([statement.format(f"case_{key}") for key in cases])
        print(f"\n| {title} | {' | '.join(map(str, cases))} |\n|---|{'--|' * len(cases)}")
        print(f"| ns | {' | '.join(f'{median(costs):.0f}' for costs in times)} |")
