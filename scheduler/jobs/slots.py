"""Bounds the chunks that are in memory at once, and gives the places to the best-ranked jobs."""

import asyncio
import heapq
import itertools
from collections.abc import Callable


class Slots:
    def __init__(self, capacity: Callable[[], int]) -> None:
        self.capacity = capacity
        self._taken = 0
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def acquire(self, rank: float) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
        self._grant()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # Granted in the same instant.
                self.release()
            raise

    def release(self) -> None:
        self._taken -= 1
        self._grant()

    def _grant(self) -> None:
        capacity = self.capacity()
        while self._waiting and self._taken < capacity:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._taken += 1
                turn.set_result(None)
