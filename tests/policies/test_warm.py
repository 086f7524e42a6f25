from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from policies.warm.mechanisms import Mechanisms
from policies.warm.policy import Warm
from scheduler.core import commands as cmd
from scheduler.core import events as ev
from tests.support.core import (
    CPU,
    H100,
    HEAVY,
    T4,
    TINY,
    USUAL,
    Rig,
    delivered,
    names,
    on_time,
    shape,
)


def homes(rig):
    return Counter(stream.device for stream in rig.core.streams() if stream.device)


@pytest.mark.parametrize("video", [TINY, USUAL])
@pytest.mark.parametrize("slowdown", [1, 1.5])
def test_two_equal_streams_land_on_different_devices_and_stay(video, slowdown):
    rig = Rig().add(CPU, "a", "b", share=1)
    rig.slowdown["b"] = slowdown
    answers = rig.play(["x", "y"], 30, video)
    assert sorted({answer.device for answer in sent} for sent in answers.values()) == [{"a"}, {"b"}]
    assert {answer.start for sent in answers.values() for answer in sent[1:]} == {"warm"}


def test_streams_past_capacity_are_refused_and_the_rest_stay_on_time():
    rig = Rig().add(T4, "gpu", cores=0)
    rig.play(names(30), 5, HEAVY)
    answers = rig.play(names(30), 5, HEAVY).values()
    assert sum(map(on_time, answers)) == 22
    refusals = [answer for sent in answers if not delivered(sent) for answer in sent]
    assert {refusal.refusal for refusal in refusals} == {cmd.Refusal.NO_CAPACITY}
    assert "full" in refusals[0].detail


def test_a_refusal_holds_until_its_retry_after():
    rig = Rig().add(CPU, "cpu", cores=1)
    rig.transcode("first", HEAVY)
    retry_after_s = rig.transcode("second", HEAVY).retry_after_s
    rig.tell(ev.StreamEnded("first"))
    assert rig.wait(1).transcode("second", HEAVY).retry_after_s == pytest.approx(retry_after_s - 1)
    assert delivered([rig.wait(retry_after_s).transcode("second", HEAVY)])


def test_an_empty_fleet_admits_a_stream_that_it_cannot_carry_and_warns():
    rig = Rig().add(CPU, "cpu", cores=1)
    rig.slowdown["cpu"] = 2
    assert delivered(rig.play(["a"], 8, HEAVY)["a"])
    assert "can't keep up" in rig.told(cmd.Warn)[0].message


def test_tiny_streams_are_admitted_on_a_busy_machine():
    rig = Rig().add(CPU, "cpu")
    rig.slowdown["cpu"] = 10
    assert all(map(on_time, rig.play(names(12), 5, TINY).values()))


def test_a_faster_device_takes_more_streams():
    rig = Rig().add(T4, "fast", "slow", cores=0)
    rig.slowdown["slow"] = 3
    rig.play(names(24), 15, HEAVY)
    assert all(map(on_time, rig.play(names(24), 3, HEAVY).values()))
    assert homes(rig)["slow"] <= 7


def test_a_spare_is_kept_for_a_format_in_use():
    rig = Rig().add(T4, "gpu", cores=0)
    rig.play(["a"], 5)
    assert [session.owner for session in rig.core.sessions()] == ["a", None]
    assert rig.transcode("b").start == "reused"


def test_a_crowd_borrows_sessions_while_its_own_open_one_by_one():
    rig = Rig().add(replace(T4, open_s=4), "gpu", cores=0)
    rig.play(["first"], 3)
    answers = rig.play(names(6), 20)
    assert all(map(on_time, answers.values()))
    assert {sent[-1].start for sent in answers.values()} == {"warm"}


def test_under_pressure_the_spare_with_a_twin_is_closed():
    rig = Rig(Warm(Mechanisms(spares=False))).add(T4, "gpu", cores=0, memory_mib=1100)
    only = rig.transcode("only", shape(720)).session
    twins = {rig.transcode(name).session for name in names(2)}
    for name in ["only", *names(2)]:
        rig.tell(ev.StreamEnded(name))
    assert delivered([rig.transcode("new", shape(540))])
    [closed] = rig.told(cmd.CloseSession)
    assert closed.session in twins and closed.session != only


def test_the_earliest_deadline_runs_first():
    rig = Rig().add(T4, "gpu", cores=0)
    rig.play(names(5), 2, HEAVY)
    rig.wait(2)
    long = [rig.push(name, HEAVY, duration_s=10) for name in names(4)]
    short = rig.push("s4", HEAVY)
    assert len(rig.runs) == 2
    rig.wait(3)
    assert [run.segment for run in rig.told(cmd.RunSegment)[-5:-2]] == [*long[:2], short]


def test_a_sender_that_runs_flat_out_gets_the_spare_room_and_makes_nobody_late():
    rig = Rig().add(T4, "gpu", cores=0)
    rig.play(["fast", *names(11)], 5, HEAVY)
    fast, paced = [], []
    for turn in range(110):
        while sum(segment not in rig.answers for segment in fast) < 6:
            fast.append(rig.push("fast", HEAVY))
        paced.append(rig.push(f"s{turn % 11}", HEAVY))
        rig.wait(2 / 11)
    assert on_time([rig.answer(segment) for segment in paced])
    assert delivered([rig.answer(segment) for segment in fast]) and len(fast) > 100


def test_one_stream_alone_gets_many_threads():
    rig = Rig().add(H100, "gpu", cores=16)
    assert rig.play(["a"], 5, HEAVY)["a"][-1].transcode_s < 0.25


@pytest.mark.parametrize("streams", [4, 8, 16, 32])
def test_streams_flat_out_neither_crowd_the_cores_nor_leave_them_idle(streams):
    rig = Rig(Warm(Mechanisms(admission=False))).add(H100, "gpu", cores=16)
    latest, busy = {}, []
    for _ in range(400):
        for name in names(streams):
            if name not in latest or latest[name] in rig.answers:
                latest[name] = rig.push(name, HEAVY)
        busy.append(sum(run.reach for run in rig.runs.values()))
        rig.wait(0.03)
    assert fmean(busy[200:]) >= 14.5 and max(busy[200:]) <= 24


def test_overloaded_cores_run_segments_on_one_thread_and_hurry_again_once_relieved():
    rig = Rig(Warm(Mechanisms(admission=False))).add(H100, "gpu", cores=16)
    rig.slowdown["gpu"] = 2
    rig.play(names(20), 6, HEAVY)
    assert {run.threads for run in rig.told(cmd.RunSegment)[-40:]} == {1}
    assert all(on_time(sent[2:]) for sent in rig.play(names(6), 6, HEAVY).values())


def test_a_passing_slowdown_beside_a_fast_sender_makes_nobody_late():
    rig = Rig().add(H100, "gpu", cores=16)
    rig.play(["fast", *names(15)], 5, HEAVY)
    for _ in range(25):
        rig.push("fast", HEAVY)
    paced = []
    for turn in range(150):
        rig.slowdown["gpu"] = 1.5 if 38 <= turn < 68 else 1
        if turn % 3 == 0:
            rig.push("fast", HEAVY)
        paced.append(rig.push(f"s{turn % 15}", HEAVY))
        rig.wait(2 / 15)
    assert on_time([rig.answer(segment) for segment in paced])


def test_a_drain_moves_streams_without_a_cold_or_late_segment():
    rig = Rig().add(T4, "a", "b", cores=0)
    rig.play(names(8), 3)
    rig.tell(ev.DeviceConfigured("a", draining=True, stream_limit=None))
    answers = [answer for sent in rig.play(names(8), 5).values() for answer in sent]
    assert on_time(answers) and "cold" not in {answer.start for answer in answers}
    assert homes(rig) == {"b": 8}
    assert (rig.device("a").state, rig.device("a").sessions) == ("draining", 0)
    assert "draining" in [d for d in rig.core.decisions() if d.action == "move"][-1].reason


def test_streams_stay_on_a_draining_device_while_no_other_has_room():
    rig = Rig().add(CPU, "a", "b", share=1)
    rig.play(names(2), 3, HEAVY)
    rig.tell(ev.DeviceConfigured("a", draining=True, stream_limit=None))
    assert all(map(on_time, rig.play(names(2), 10, HEAVY).values()))


def test_lowering_a_stream_limit_moves_only_the_excess():
    rig = Rig().add(T4, "a", "b", cores=0)
    rig.play(names(8), 3)
    rig.tell(ev.DeviceConfigured("a", draining=False, stream_limit=1))
    rig.play(names(9), 5)
    assert homes(rig) == {"a": 1, "b": 8}


def test_streams_leave_a_device_that_stays_slow():
    rig = Rig().add(T4, "a", "b", cores=0)
    rig.play(names(28), 12, HEAVY)
    rig.slowdown["a"] = 2
    rig.play(names(28), 15, HEAVY)
    assert all(map(on_time, rig.play(names(28), 3, HEAVY).values()))
    assert homes(rig)["a"] <= 11


def test_when_capacity_is_lost_the_lowest_priority_is_shed():
    rig = Rig().add(CPU, "a", "b", cores=8, share=4)
    priorities = dict.fromkeys(names(4), 1)
    assert all(map(delivered, rig.play(names(8), 5, HEAVY, priorities).values()))
    rig.broken.add("a")
    rig.tell(ev.DeviceFailed("a", "it is lost"))
    during = rig.play(names(8), 15, HEAVY, priorities)
    after = rig.play(names(8), 5, HEAVY, priorities)
    assert all(delivered(during[name]) and on_time(after[name]) for name in priorities)
    assert any(decision.action == "shed" for decision in rig.core.decisions())


def test_streams_that_fled_a_lost_worker_spread_out_again_and_none_is_shed():
    rig = Rig().add(CPU, "a", "b", cores=8, share=4)
    rig.play(names(8), 5, HEAVY)
    rig.kill(rig.device("a").workers[0])
    assert all(map(delivered, rig.play(names(8), 10, HEAVY).values()))
    assert homes(rig) == {"a": 4, "b": 4}
