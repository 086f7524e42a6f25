from scheduler.core import commands as cmd
from scheduler.core import events as ev
from tests.support.core import CPU, H100, HEAVY, T4, Rig, delivered, names, on_time, shape
from workers.contract.faults import Fault


def test_a_jobs_chunks_spread_over_the_fleet_and_fill_its_cores():
    rig = Rig().add(H100, "a", host="a", cores=16).add(H100, "b", host="b", cores=16)
    chunks = [rig.chunk("job", HEAVY) for _ in range(100)]
    rig.wait(6)
    for device in "ab":
        assert 15 <= sum(run.reach for run in rig.runs.values() if run.device == device) <= 20
    assert delivered([rig.answer(chunk) for chunk in chunks])


def test_short_clips_of_one_format_reuse_a_session():
    rig = Rig().add(CPU, "cpu")
    starts = []
    for job in names(5):
        starts.append(rig.answer(rig.chunk(job, duration_s=1)).start)
        rig.tell(ev.JobEnded(job))
    assert starts == ["cold"] + ["reused"] * 4


def test_a_job_keeps_to_one_kind_of_encoder():
    rig = Rig().add(T4, "gpu", cores=0).add(CPU, "cpu", host="other", cores=4)
    free = [rig.chunk("free") for _ in range(8)]
    pinned = [rig.chunk("pinned", encoder="software") for _ in range(8)]
    assert {rig.answer(chunk).path.encoder for chunk in free} == {"nvenc"}
    assert {rig.answer(chunk).path.encoder for chunk in pinned} == {"software"}


def test_a_job_whose_encoder_cannot_run_it_takes_another():
    rig = Rig().add(T4, "gpu")
    fates = [Fault.NEEDS_SOFTWARE]
    rig.fate = lambda c: fates.pop() if fates and isinstance(c, cmd.RunSegment) else None
    assert rig.answer(rig.chunk("job", encoder="nvenc")).path.encoder == "software"


def test_a_chunk_that_no_device_can_run_is_rejected():
    rig = Rig().add(T4, "gpu", cores=0)
    assert rig.answer(rig.chunk("job", shape(codec="vp9"))).refusal is cmd.Refusal.FAILED


def test_jobs_take_turns():
    rig = Rig().add(T4, "gpu", cores=0)
    first = [rig.chunk("first", HEAVY, 60) for _ in range(30)]
    second = [rig.chunk("second", HEAVY, 60) for _ in range(5)]
    rig.answer(second[-1])
    assert 4 <= sum(chunk in rig.answers for chunk in first) <= 7


def test_ending_a_job_rejects_the_chunks_that_wait():
    rig = Rig().add(T4, "gpu", cores=0)
    chunks = [rig.chunk("job", duration_s=60) for _ in range(6)]
    rig.wait(0.7).tell(ev.JobEnded("job"))
    first, *rest = (rig.answer(chunk) for chunk in chunks)
    assert delivered([first]) and {answer.refusal for answer in rest} == {cmd.Refusal.ENDED}


def test_chunks_on_cores_leave_live_streams_on_time():
    rig = Rig().add(H100, "gpu", cores=16)
    rig.play(names(12), 3, HEAVY)
    chunks = [rig.chunk("job", HEAVY) for _ in range(100)]
    assert all(map(on_time, rig.play(names(12), 20, HEAVY).values()))
    assert sum(chunk in rig.answers for chunk in chunks) >= 15


def test_a_new_live_stream_does_not_wait_for_chunks():
    rig = Rig().add(CPU, "cpu", cores=4)
    for _ in range(20):
        rig.chunk("job", HEAVY, 30)
    assert all(map(on_time, rig.wait(2).play(["live"], 5).values()))
