"""A daemon on a real Ray cluster. test_cluster.py runs these where no network can be reached.

Starting a cluster is slow, so they share one, and those that change its nodes come last.
"""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

from tests.support import jobs, live, media
from tests.support.cluster import Cluster
from tests.support.daemon import Daemon, is_running, wait_until
from tests.support.stand_in import UUID, StandIn

LABELS = {"pool": "video"}
JOB_FRAMES = 400


@pytest.fixture(scope="module")
def cluster():
    with Cluster(head_cores=1) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def nodes(cluster):
    return {name: cluster.add(name, labels=LABELS) for name in "ab"}


@pytest.fixture(scope="module")
def _daemon(cluster, nodes, tmp_path_factory):
    flags = "--ray", cluster.address, "--ray-label", "pool=video", "--devices", "auto"
    with Daemon(tmp_path_factory.mktemp("daemon"), *flags, wait_ready=False) as it:
        yield it


@pytest.fixture
def daemon(_daemon, nodes):
    wait_until(lambda: serving(_daemon).keys() == nodes.keys(), 120)
    _daemon.end_streams()
    yield _daemon
    print(_daemon.log)  # Shown if the test fails.


def serving(daemon):
    """The device of each host that is ready for work."""
    return {d["host"]: d for d in daemon.devices() if d["state"] == "ready" and d["workers"]}


def worker_on(daemon, host):
    return serving(daemon)[host]["workers"][0]["pid"]


def ran(reply):
    return reply.ok().headers["Warmlane-Device"], reply.headers["Warmlane-Start"]


def host_of(reply):
    return ran(reply)[0].removeprefix("cpu0@")


def frames(reply):
    return media.play(reply.renditions()["big"]).numbers


def decided(daemon, field, job):
    """The values of a field, in the decisions about a job's chunks."""
    decisions = daemon.get(f"/v1/decisions?job={job['id']}").json()["decisions"]
    return {decision[field] for decision in decisions if decision["seq"] is not None}


@cache
def film():
    return media.clip("mp4", frames=JOB_FRAMES, fps=10, gop=10, size=(128, 72), layout="mono")


def test_streams_spread_over_the_nodes_and_stay_warm(daemon, nodes):
    homes = {id: ran(live.push(daemon, id, 0))[0] for id in ("one", "two")}
    assert sorted(homes.values()) == ["cpu0@a", "cpu0@b"]
    for seq in range(1, 5):
        for id, home in homes.items():
            reply = live.push(daemon, id, seq)
            assert ran(reply) == (home, "warm")
            assert frames(reply) == live.numbers(seq)
    for name, node in nodes.items():
        assert (pid := worker_on(daemon, name)) in node.pids()
        assert b"RAY_AUTH_TOKEN" not in Path(f"/proc/{pid}/environ").read_bytes()


def test_a_job_uses_both_nodes_and_comes_out_frame_exact(daemon):
    job = jobs.submit(daemon, film())
    assert jobs.played(daemon, job).numbers == list(range(JOB_FRAMES))
    assert decided(daemon, "device", job) == {"cpu0@a", "cpu0@b"}


def test_a_crashed_worker_is_replaced_and_its_host_stays(daemon):
    home = host_of(live.push(daemon, "cam", 0))
    pid, joins = worker_on(daemon, home), daemon.log.count("joined")
    os.kill(pid, signal.SIGKILL)
    assert frames(live.push(daemon, "cam", 1)) == live.numbers(1)
    wait_until(lambda: home in serving(daemon) and worker_on(daemon, home) != pid)
    assert "the worker ended by signal 9" in daemon.log
    assert daemon.log.count("joined") == joins


def test_a_frozen_node_is_given_up_and_starts_afresh_when_it_wakes(daemon, nodes):
    home = host_of(live.push(daemon, "cam", 0))
    pid = worker_on(daemon, home)
    nodes[home].freeze()
    try:
        reply = live.push(daemon, "cam", 1)
        assert host_of(reply) != home
        assert home not in {device["host"] for device in daemon.devices()}
    finally:
        nodes[home].wake()  # With segment 1 waiting in its socket.

    wait_until(lambda: home in serving(daemon))
    assert not is_running(pid)
    assert frames(live.push(daemon, "cam", 2)) == live.numbers(2)
    assert media.play(b"".join(live.listed(daemon, "cam"))).numbers == live.numbers(0, 1, 2)


def test_a_killed_controller_leaves_no_worker_and_the_next_finishes_its_job(daemon, nodes):
    pids = [worker_on(daemon, name) for name in nodes]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    job = jobs.submit(daemon, film())
    jobs.wait_for(daemon, job, lambda now: now["state"] == "running")
    daemon.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)))
    daemon.start()
    assert jobs.played(daemon, job).numbers == list(range(JOB_FRAMES))


def test_a_node_killed_mid_segment_costs_no_segment_and_no_job(daemon, nodes):
    home = host_of(live.push(daemon, "cam", 0))
    os.kill(worker_on(daemon, home), signal.SIGSTOP)  # So that the work stays in its hands.
    job = jobs.submit(daemon, film())
    wait_until(lambda: f"cpu0@{home}" in decided(daemon, "device", job))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(live.push, daemon, "cam", 1)
        wait_until(lambda: daemon.stream("cam")["queued"])
        nodes.pop(home).kill()
        assert frames(reply.result()) == live.numbers(1)
    assert jobs.played(daemon, job).numbers == list(range(JOB_FRAMES))
    assert "retry" in decided(daemon, "action", job)
    assert {device["host"] for device in daemon.devices()} == nodes.keys()


def test_a_node_joins_takes_work_on_its_gpu_and_leaves(daemon, cluster, nodes, tmp_path):
    for device in daemon.devices():
        path = f"/v1/devices/{device['id']}"
        daemon.request("PATCH", path, json_body={"stream_limit": 0}).ok()
    # Under a name that is taken, as when two nodes share a machine.
    name = next(iter(nodes))
    node = cluster.add(name, gpus=1, labels=LABELS, env_vars=StandIn(tmp_path).env)
    (host,) = wait_until(lambda: serving(daemon).keys() - nodes.keys(), 120)
    assert host.startswith(f"{name}-")

    reply = live.push(daemon, "cam", 0)
    assert ran(reply)[0] == UUID
    assert frames(reply) == live.numbers(0)
    assert serving(daemon)[host]["path"]["decoder"] == "nvdec"
    assert serving(daemon)[host]["telemetry"]["memory_total_bytes"]
    assert cluster.unreserved("GPU") == 0

    node.leave()
    wait_until(lambda: serving(daemon).keys() == nodes.keys())


def test_sigterm_ends_the_workers_frees_the_nodes_and_exits_0(daemon, cluster, nodes):
    pids = [worker_on(daemon, name) for name in nodes]
    assert cluster.unreserved("CPU") == 1  # The head's, which lacks the label.
    assert daemon.stop() == 0
    wait_until(lambda: not any(map(is_running, pids)))
    wait_until(lambda: cluster.unreserved("CPU") == 1 + len(nodes))
