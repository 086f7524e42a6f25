"""Every kind of input in the media table, pushed as live segments, on the CPU and on a GPU."""

import pytest

from tests.support.daemon import Daemon

pytest.register_assert_rewrite("tests.support.media_cases")
from tests.support.media_cases import CASES, LADDER, verify, verify_joins  # noqa: E402


@pytest.fixture(scope="module")
def gpu_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("gpu"), "--devices", "0") as daemon:
        (device,) = daemon.devices()
        assert device["path"]["decoder"] == "nvdec", device
        yield daemon


def push_and_verify(daemon, name):
    inputs, outputs = CASES[name](), []
    for seq, sent in enumerate(inputs):
        reply = daemon.push(name, seq, sent.data, LADDER, ext=sent.ext)
        if sent.refused:
            assert sent.refused in reply.problem(422)["detail"]
            outputs.append(None)
        else:
            outputs.append(reply.renditions())
            verify(sent, outputs[-1], reply.headers.get("Warmlane-Dropped", ""))
    verify_joins(inputs, outputs)


@pytest.mark.parametrize("name", CASES)
def test_in_software(daemon, name):
    push_and_verify(daemon, name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(gpu_daemon, name):
    gpu_daemon.end_streams()
    push_and_verify(gpu_daemon, name)
