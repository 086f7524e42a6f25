import pytest

from scheduler.bench.search import MOST_STREAMS, most_carried


@pytest.mark.parametrize("start", [1, 2, 17, 18, 200])
@pytest.mark.parametrize("capacity", [0, 1, 2, 17, 99])
async def test_finds_the_capacity_and_tries_no_load_twice(capacity, start):
    tried = []

    async def carries(streams):
        tried.append(streams)
        return streams <= capacity

    assert await most_carried(carries, start) == capacity
    assert len(tried) == len(set(tried)) <= 16
    assert 0 not in tried


async def test_ends_though_every_load_is_carried():
    async def carries(streams):
        assert streams <= MOST_STREAMS
        return True

    assert await most_carried(carries) >= 0.99 * MOST_STREAMS
