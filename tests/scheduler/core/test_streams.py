from dataclasses import replace

import pytest

from scheduler.core import commands as cmd
from scheduler.core import events as ev
from scheduler.core import journal, streams
from tests.support.core import CPU, HEAVY, T4, TINY, USUAL, Rig, delivered, names, shape


@pytest.fixture
def rig():
    return Rig().add(T4, "gpu", cores=0)


def test_the_first_segment_waits_for_an_open_and_the_second_is_warm(rig):
    first, second = rig.transcode("a"), rig.transcode("a", replace(USUAL))
    assert (first.start, second.start) == ("cold", "warm")
    assert first.open_s == pytest.approx(0.5) and second.open_s == 0
    assert first.session == second.session


def test_a_stream_reuses_the_session_that_another_has_left(rig):
    first = rig.transcode("a")
    rig.tell(ev.StreamEnded("a"))
    second = rig.transcode("b")
    assert (second.start, second.session) == ("reused", first.session)


def test_a_carry_goes_to_the_next_segment_of_its_own_stream_only(rig):
    first = rig.transcode("a")
    rig.transcode("a")
    rig.tell(ev.StreamEnded("a"))
    rig.transcode("a")
    assert [run.carry for run in rig.told(cmd.RunSegment)] == [None, first.segment, None]


def test_a_change_of_format_gets_another_session(rig):
    sessions = [rig.transcode("a", video).session for video in (USUAL, shape(720), USUAL)]
    assert sessions[0] == sessions[2] != sessions[1]


def test_six_segments_at_once_run_in_order(rig):
    segments = [rig.push("a") for _ in range(6)]
    assert delivered([rig.answer(segment) for segment in segments])
    assert [run.segment for run in rig.told(cmd.RunSegment)] == segments


def test_segments_keep_their_order_though_a_later_one_needs_a_head_start():
    rig = Rig().add(CPU, "cpu", cores=1)
    segments = [rig.push("a", HEAVY, duration_s) for duration_s in (2, 2, 10)]
    assert delivered([rig.answer(segment) for segment in segments])
    assert [run.segment for run in rig.told(cmd.RunSegment)] == segments


def test_a_sender_that_waits_for_a_late_reply_keeps_its_booking():
    rig = Rig().add(CPU, "cpu", cores=1)
    rig.slowdown["cpu"] = 3
    for _ in range(5):
        rig.transcode("a", HEAVY)
        assert rig.wait(0.4).device("cpu").load > 1


def test_the_time_before_the_core_heard_of_a_segment_counts_against_it(rig):
    rig.transcode("a")
    answer = rig.answer(rig.push("a", age_s=1.99))
    assert not answer.on_time and answer.queue_s == pytest.approx(1.99)


def test_a_streams_queue_is_bounded(rig):
    *accepted, last = (rig.push("a") for _ in range(33))
    assert rig.answers[last].refusal is cmd.Refusal.QUEUE_FULL
    assert rig.answers[last].retry_after_s == 2
    assert delivered([rig.answer(segment) for segment in accepted])


def test_a_declared_stream_is_warm_from_its_first_segment(rig):
    assert cmd.Admit("a") in rig.tell(ev.StreamDeclared("a", shape=USUAL))
    assert rig.wait(30).device("gpu").load > 0
    assert rig.transcode("a").start == "warm"


def test_a_stream_keeps_its_session_through_a_change_that_the_session_can_serve():
    rig = Rig().add(CPU, "a", "b", share=1)
    rig.tell(ev.StreamDeclared("x", shape=USUAL))
    load = rig.wait(1).device("a").load
    answer = rig.transcode("x", shape(ladder=(360,)))
    assert (answer.device, answer.start) == ("a", "warm")
    assert 0 < rig.device("a").load < load / 2


def test_declarations_past_capacity_are_declined(rig):
    for name in names(30):
        rig.tell(ev.StreamDeclared(name, shape=HEAVY))
    assert len(rig.told(cmd.Admit)) == 22 and len(rig.told(cmd.Decline)) == 8


def test_ending_a_stream_rejects_what_waits_and_delivers_what_runs(rig):
    rig.transcode("a")
    running, waiting = rig.push("a"), rig.push("a")
    rig.tell(ev.StreamEnded("a"))
    assert rig.answers[waiting].refusal is cmd.Refusal.ENDED
    assert delivered([rig.answer(running)])
    assert rig.core.stream("a") is None


def test_a_silent_stream_gives_up_its_booking_then_its_session_and_is_forgotten(rig):
    rig.transcode("a")
    assert rig.device("gpu").load > 0
    assert rig.wait(4).device("gpu").load == 0
    assert rig.core.stream("a").state == "active"
    assert rig.wait(15).core.stream("a").state == "idle"
    assert {session.owner for session in rig.core.sessions()} == {None}
    assert rig.wait(500).core.streams() == rig.core.sessions() == []


def test_a_segment_waits_for_a_device_that_is_starting():
    rig = Rig()
    rig.wait = lambda seconds: rig  # So that `add` returns with the self-test still running.
    assert delivered([rig.add(CPU, "cpu").transcode("a")])


def test_with_no_device_a_stream_is_refused_at_once():
    rig = Rig()
    assert rig.answers[rig.push("a")].refusal is cmd.Refusal.NO_CAPACITY


def test_state_stays_bounded_as_streams_come_and_go(monkeypatch):
    monkeypatch.setattr(journal, "KEPT", 50)
    monkeypatch.setattr(streams, "MOST_REMEMBERED", 10)
    rig = Rig().add(CPU, "cpu")
    for number, name in enumerate(names(120)):
        rig.transcode(name, shape(90 + 18 * (number % 60), (90,)), 0.5)
        rig.wait(2)
    assert len(rig.core.streams()) < 20
    assert len(rig.core.sessions()) < 35
    assert len(rig.core.decisions()) <= 100


def test_decisions_say_why_each_device_lost():
    rig = Rig().add(CPU, "a", "b", "c", cores=3, share=1)
    rig.tell(ev.DeviceConfigured("c", draining=True, stream_limit=None))
    rig.transcode("first", TINY)
    rig.transcode("second", TINY)
    [decision] = rig.core.decisions(stream="second")
    assert (decision.action, decision.device, decision.seq) == ("open", "b", 0)
    weighed = {one.device: one for one in decision.weighed}
    assert weighed["b"].reason == "chosen" and weighed["b"].score_s > 0
    assert weighed["a"].reason not in ("", "chosen") and weighed["a"].score_s > 0
    assert (weighed["c"].reason, weighed["c"].score_s) == ("draining", None)
    assert rig.core.decisions(job="second") == []


def test_decisions_can_be_limited_to_the_latest_or_the_notable(rig):
    rig.play(["a"], 4)
    assert [decision.seq for decision in rig.core.decisions(stream="a", limit=2)] == [2, 3]
    assert [decision.action for decision in rig.core.decisions("a", routine=False)] == ["open"]
