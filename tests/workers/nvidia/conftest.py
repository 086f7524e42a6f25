import pytest

from tests.support.stand_in import StandIn, process


@pytest.fixture(scope="session")
def _stand_in(tmp_path_factory):
    driver = StandIn(tmp_path_factory.mktemp("driver"))
    with process(driver.env) as driver.run:
        yield driver


@pytest.fixture
def driver(_stand_in):
    """The stand-in at its defaults, with `driver.run` to call a function on top of it."""
    _stand_in.reset()
    yield _stand_in
    assert not _stand_in.calls("null_stream")


@pytest.fixture(scope="session")
def real_gpu():
    with process({}) as run:
        yield run


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def on_gpu(request):
    """Runs the test twice: on the stand-in, and on a GPU where there is one."""
    if request.param == "real":
        return request.getfixturevalue("real_gpu")
    return request.getfixturevalue("driver").run
