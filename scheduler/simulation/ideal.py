"""The yardstick: all the fleet's engines in one pool, run by pre-emptive earliest deadline first.

Opens are free, true costs are known and memory is ignored. It refuses nothing and drops nothing.
"""

import math
from bisect import insort
from dataclasses import dataclass
from operator import attrgetter

from scheduler.simulation.hardware import each_gpu
from scheduler.simulation.outcome import Outcome, Tally
from scheduler.simulation.scenario import Scenario
from scheduler.simulation.traffic import Progress, Traffic

_DEADLINE = attrgetter("deadline")
_NOTHING = 1e-9


@dataclass(slots=True, eq=False)
class _Segment:
    deadline: float
    at: float
    length_s: float
    first: bool
    left_s: float
    """At full pace, which takes the next two figures out of the pool."""
    decode_pixels_per_s: float
    encode_pixels_per_s: float
    pace: float = 0.0


class _Pool:
    def __init__(self, scenario: Scenario, tally: Tally) -> None:
        self._scenario = scenario
        self._tally = tally
        self._now = 0.0
        self._waiting: list[_Segment] = []
        self._changes = sorted(t for i in scenario.incidents for t in (i.from_s, i.until_s))
        self._take_stock()

    def add(self, segment: _Segment) -> None:
        insort(self._waiting, segment, key=_DEADLINE)

    def run_until(self, when: float) -> None:
        while self._changes and self._changes[0] <= when:
            self._work_until(self._changes.pop(0))
            self._take_stock()
        self._work_until(when)

    def _take_stock(self) -> None:
        self._decode = self._encode = 0.0
        for number, gpu in enumerate(each_gpu(self._scenario.fleet)):
            left = 1 - self._scenario.lost(number, self._now)
            self._decode += left * gpu.decode_engines * gpu.decode_pixels_per_s
            self._encode += left * gpu.encode_engines * gpu.encode_pixels_per_s

    def _work_until(self, when: float) -> None:
        while True:
            running, soonest, wait_s = self._share_out()
            done = self._now + wait_s <= when
            step_s = wait_s if done else when - self._now
            for segment in running:
                segment.left_s -= segment.pace * step_s
            if soonest is None or not done:
                self._now = when
                return
            self._now += step_s
            self._waiting.remove(soonest)
            self._tally.delivered(soonest.at, soonest.length_s, self._now, soonest.first, False)

    def _share_out(self) -> tuple[list[_Segment], _Segment | None, float]:
        """The segments that run now, the one that will finish first, and how soon."""
        decode, encode = self._decode, self._encode
        running, soonest, wait_s = [], None, math.inf
        for segment in self._waiting:
            pace = min(
                1.0, decode / segment.decode_pixels_per_s, encode / segment.encode_pixels_per_s
            )
            if pace < _NOTHING:
                break
            decode -= pace * segment.decode_pixels_per_s
            encode -= pace * segment.encode_pixels_per_s
            segment.pace = pace
            running.append(segment)
            if segment.left_s < wait_s * pace:
                soonest, wait_s = segment, segment.left_s / pace
        return running, soonest, wait_s


def run_ideal(
    scenario: Scenario, traffic: Traffic, tally: Tally, progress: Progress | None
) -> Outcome:
    fastest_decode = max(gpus.decode_pixels_per_s for gpus in scenario.fleet)
    fastest_encode = max(
        gpus.encode_pixels_per_s * (1 if gpus.nvenc else gpus.encode_engines)
        for gpus in scenario.fleet
    )
    pool = _Pool(scenario, tally)
    for at, feed, seq, length_s, cost in traffic.rows(progress):
        if tally.hopeless or at > tally.end_s:
            break
        pool.run_until(at)
        video = traffic.feeds[feed].video
        decode, encode = video.decode_pixels, video.encode_pixels
        speed = min(fastest_decode / decode, fastest_encode / encode)
        left_s = length_s * cost / speed
        pool.add(
            _Segment(at + length_s, at, length_s, seq == 0, left_s, decode * speed, encode * speed)
        )
    if not tally.hopeless:
        pool.run_until(tally.end_s)
    return tally.outcome()
