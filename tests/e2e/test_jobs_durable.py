"""Jobs through crashes, restarts, full disks and time."""

import signal
import subprocess
import time

import pytest

from tests.support import jobs, tools
from tests.support.daemon import WARMLANE, Daemon, wait_until
from tests.support.media import clip, play

FRAMES = 900


def test_a_killed_daemon_goes_on_from_its_last_chunk_and_still_owes_its_webhook(tmp_path):
    data = clip("mp4", frames=FRAMES, fps=10, gop=10, size=(128, 72), audio=None)
    accepting = []
    with (
        jobs.web_server(lambda _: (200 if accepting else 503, {}, b"")) as hook,
        Daemon(tmp_path, "--devices", "cpu:2", "--allow-host", hook.host) as daemon,
    ):
        early = jobs.submit(daemon, b"not video", webhook=hook.url)
        jobs.wait_for(daemon, early, lambda now: now["webhook"]["attempts"])
        job = jobs.submit(daemon, data, ladder="360p")
        chunks = daemon.state_dir / "work" / job["id"] / "chunks"
        while len(list(chunks.glob("*.result"))) < 5:  # In steps, so that it can't run far past.
            daemon.process.send_signal(signal.SIGCONT)
            time.sleep(0.02)
            daemon.process.send_signal(signal.SIGSTOP)
        daemon.stop(signal.SIGKILL)
        finished = {int(path.stem) for path in chunks.glob("*.result")}
        assert len(finished) < 25
        (daemon.state_dir / "work" / ("0" * 20)).mkdir()  # An upload cut short.
        accepting.append(True)

        daemon.start()
        assert jobs.played(daemon, job).numbers == list(range(FRAMES))
        decisions = daemon.get(f"/v1/decisions?job={job['id']}").json()["decisions"]
        assert {d["seq"] for d in decisions} == set(range(30)) - finished
        assert len({d["device"] for d in decisions}) == 2
        kept = [f"outputs/{job['id']}", f"outputs/{job['id']}/360p.mp4"]
        wait_until(lambda: jobs.job_files(daemon) == kept, 10)
        jobs.wait_for(daemon, early, lambda now: now["webhook"]["state"] == "delivered")
        assert (daemon.state_dir / "webhook-secret").stat().st_mode & 0o077 == 0


def test_retention_and_a_restart_on_other_hardware(tmp_path):
    short = clip("mp4", size=(128, 72), audio=None)
    long = clip("mp4", frames=200, fps=10, gop=10, size=(128, 72), audio=None)
    (tmp_path / "out").mkdir()
    with Daemon(tmp_path, "--output-root", tmp_path / "out", "--job-retention-size", 1) as daemon:
        named, older, newer = (
            jobs.succeeded(daemon, jobs.submit(daemon, short, **options))
            for options in ({"output": "kept"}, {}, {})
        )
        wait_until(lambda: daemon.get(f"/v1/jobs/{older['id']}").status == 404)
        assert jobs.played(daemon, newer).numbers == jobs.played(daemon, named).numbers

        # This job is made to look as if NVENC had begun it, so it must start over in software.
        job = jobs.submit(daemon, long, ladder="360p", output="kept")
        chunks = daemon.state_dir / "work" / job["id"] / "chunks"
        wait_until((chunks / "0.result").exists)
        assert daemon.stop() == 0
        plan = chunks / "plan.json"
        plan.write_text(plan.read_text().replace('"encoder":"software"', '"encoder":"nvenc"'))
        (chunks / "0.result").write_bytes(b"what NVENC made")

        daemon.flags += ["--job-retention-days", "0.000001"]
        daemon.start()
        wait_until(lambda: not daemon.get("/v1/jobs").json()["jobs"] and not jobs.job_files(daemon))
    assert play(tmp_path / "out" / "kept" / "small.mp4").numbers == list(range(15))
    assert play(tmp_path / "out" / "kept" / "360p.mp4").numbers == list(range(200))


def test_a_full_disk_fails_only_the_job_that_filled_it(tmp_path, monkeypatch):
    """On a real 2 MB file system, which only the daemon sees."""
    (tmp_path / "state").mkdir()
    mount = f"mount -t tmpfs -o size=2m tmpfs '{tmp_path}/state'"
    private = [tools.require("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("needs to mount a file system in a user namespace")
    small = clip("mp4", size=(128, 72), audio=None)
    big = clip("nut", frames=90, codec="mjpeg", pix_fmt="yuvj420p", size=(640, 360), noise=100,
               full_range=True, audio=None, path=tmp_path / "big.nut")  # fmt: skip
    assert big.stat().st_size > 2 << 20
    mounted = [*private, f'{mount} && exec "$@"', "sh", *WARMLANE]
    monkeypatch.setattr("tests.support.daemon.WARMLANE", mounted)
    with Daemon(tmp_path, "--input-root", tmp_path, "--min-free-disk", 0) as daemon:
        earlier = jobs.succeeded(daemon, jobs.submit(daemon, small))
        refused = jobs.post(daemon, big.read_bytes())
        assert refused.problem(507)["code"] == "no_disk" and refused.headers["Retry-After"]
        failed = jobs.ended(daemon, jobs.submit(daemon, input="big.nut"))
        assert failed["error"]["code"] == "no_disk"
        later = wait_until(lambda: (reply := jobs.post(daemon, small)).status == 202 and reply)
        for job in earlier, later.json():
            assert jobs.played(daemon, job).numbers == list(range(15))
