"""Simulated time: what is due, in order, with ties in the order that they were set."""

import itertools
from collections.abc import Callable
from heapq import heappop, heappush


class Agenda:
    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Callable[[], None]) -> None:
        heappush(self._due, (when, next(self._order), action))

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        self.at(self.now + delay_s, action)

    def run_until(self, when: float) -> None:
        due = self._due
        while due and due[0][0] <= when:
            self.now, _, action = heappop(due)
            action()
        self.now = when


class Alarm:
    """One action whose time keeps changing. Only the latest setting counts."""

    def __init__(self, agenda: Agenda, action: Callable[[], None]) -> None:
        self._agenda = agenda
        self._action = action
        self._when: float | None = None

    def set(self, when: float) -> None:
        if when != self._when:
            self._when = when
            self._agenda.at(when, self._ring)

    def cancel(self) -> None:
        self._when = None

    def _ring(self) -> None:
        if self._agenda.now == self._when:
            self._when = None
            self._action()
