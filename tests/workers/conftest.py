import pytest

from tests.support.worker import Worker


@pytest.fixture(scope="session")
def worker():
    """A worker process that tests share, one request at a time."""
    with Worker() as worker:
        yield worker
