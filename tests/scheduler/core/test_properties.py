"""Random arrivals, failures, late replies and drains, under every policy.

The rig checks the invariants after each event, and fails on a second answer or on a second run on
one session. What is left to show here is that everything is answered and nothing stays booked.
"""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.builtin import BUILTIN
from scheduler.core import commands as cmd
from scheduler.core import events as ev
from tests.support.core import CPU, H100, HEAVY, T4, TINY, USUAL, Rig, names, shape
from workers.contract.faults import Fault

EXAMPLES = int(os.environ.get("CORE_PROPERTY_EXAMPLES", 8))
VIDEOS = [USUAL, USUAL, USUAL, HEAVY, TINY, shape(720), shape(codec="vp9")]
FATES = [*Fault, "crash", "hang"]
DEVICES = ["t4-a", "t4-b", "h100", "cpu-a", "cpu-b"]


class Mischief:
    def __init__(self, policy, seed):
        self.dice = dice = random.Random(seed)
        self.rig = rig = Rig(BUILTIN[policy]())
        self.videos = {}
        rig.nvenc_cap = dice.choice([None, 5])
        budget, memory_mib = dice.choice([None, 6]), dice.choice([800, 16384])
        cores = dice.choice([0, 4])
        rig.add(T4, "t4-a", "t4-b", cores=cores, nvenc_sessions=budget, memory_mib=memory_mib)
        if dice.random() < 0.5:
            self.join()
        odds = dice.choice([0, 0.05, 0.3])
        rig.fate = lambda command: dice.choice(FATES) if dice.random() < odds else None

    def act(self):
        common = [self.push] * 12 + [self.wait] * 6 + [self.chunk, self.reply_late] * 2
        rare = [self.declare, self.end, self.kill, self.configure, self.fail, self.sample]
        self.dice.choice([*common, *rare, self.dice.choice([self.join, self.leave])])()

    def video(self, name):
        if name not in self.videos or self.dice.random() < 0.1:
            self.videos[name] = self.dice.choice(VIDEOS)
        return self.videos[name]

    def push(self):
        name, duration_s = self.dice.choice(names(8)), self.dice.choice([0, 0.5, 2, 2, 10])
        self.rig.push(name, self.video(name), duration_s, priority=self.dice.randrange(2))

    def wait(self):
        self.rig.wait(self.dice.choice([0.005, 0.05, 0.3, 1, 4]))

    def chunk(self):
        job, encoder = self.dice.choice("jk"), self.dice.choice([None, "nvenc", "software"])
        self.rig.chunk(job, self.video(job), 4, encoder=encoder)

    def declare(self):
        name, video = self.dice.choice(names(8)), self.dice.choice([None, *VIDEOS])
        commands = self.rig.tell(ev.StreamDeclared(name, 1, video))
        assert sum(isinstance(c, cmd.Admit | cmd.Decline) for c in commands) == bool(video)

    def end(self):
        name, job = self.dice.choice(names(8)), self.dice.choice("jk")
        self.rig.tell(self.dice.choice([ev.StreamEnded(name), ev.JobEnded(job)]))

    def kill(self):
        if self.rig.workers:
            self.rig.kill(self.dice.choice(sorted(self.rig.workers)), self.dice.random() < 0.5)

    def configure(self):
        draining, limit = self.dice.random() < 0.5, self.dice.choice([None, None, 0, 2])
        self.rig.tell(ev.DeviceConfigured(self.dice.choice(DEVICES), draining, limit))

    def fail(self):
        device = self.dice.choice(DEVICES)
        self.rig.broken ^= {device}
        self.rig.slowdown[device] = self.dice.choice([1, 8])
        self.rig.tell(ev.DeviceFailed(device, "it fell off the bus"))

    def sample(self):
        share, used = self.dice.choice([None, 0, 1]), self.dice.choice([None, 0, 1 << 34])
        telemetry = ev.Telemetry(share, share, memory_used_bytes=used, throttling=("power",))
        self.rig.tell(ev.DeviceSampled(self.dice.choice(DEVICES), telemetry))

    def join(self):
        self.leave()
        if self.dice.random() < 0.5:
            self.rig.add(H100, "h100", host="far", cores=16, workers=2)
        else:
            self.rig.add(CPU, "cpu-a", "cpu-b", host="far", share=1)

    def leave(self):
        self.rig.remove_host("far")

    def reply_late(self):
        for run in self.rig.told(cmd.RunSegment)[-20:]:
            if run.worker not in self.rig.workers:
                finished = ev.SegmentFinished(run.session, run.segment, 0.1)
                failed = ev.SegmentFailed(run.session, run.segment, Fault.CONTEXT_LOST, "late")
                opened, started = ev.SessionOpened(run.session, 1), ev.WorkerStarted(run.worker)
                assert self.rig.tell(self.dice.choice([finished, failed, opened, started])) == []

    def calm_down(self):
        self.rig.fate = lambda command: None
        self.rig.broken.clear()
        for device in DEVICES:
            self.rig.tell(ev.DeviceConfigured(device, draining=False, stream_limit=None))
            self.rig.tell(ev.DeviceSampled(device, ev.Telemetry(memory_used_bytes=0)))


@pytest.mark.parametrize("policy", BUILTIN)
@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1 << 32), actions=st.integers(30, 150))
def test_every_segment_is_answered_once_and_bookings_return_to_zero(policy, seed, actions):
    mischief = Mischief(policy, seed)
    for _ in range(actions):
        mischief.act()
    mischief.calm_down()
    rig = mischief.rig
    for segment in rig.sent:
        rig.answer(segment, within_s=2500)
    for name in names(8):
        rig.tell(ev.StreamEnded(name))
    for device in rig.core.devices():
        assert (device.load, device.streams, device.running, device.queued) == (0, 0, 0, 0)
    assert not any(session.owner for session in rig.core.sessions())
    fallbacks = [warning for warning in rig.told(cmd.Warn) if "fallback" in warning.message]
    assert not fallbacks, fallbacks[0]


def test_the_same_events_give_the_same_commands():
    logs = []
    for _ in range(2):
        mischief = Mischief("warm", seed=7)
        for _ in range(200):
            mischief.act()
        logs.append(mischief.rig.log)
    assert logs[0] == logs[1]
