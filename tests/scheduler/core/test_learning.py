import pytest

from scheduler.core import events as ev
from tests.support.core import CPU, FULL_HD, H100, HEAVY, MIB, T4, TINY, Rig, names

HEAVY_LOAD = 0.889 * 30 / 600


def sample(rig, device, seconds, **readings):
    for _ in range(seconds):
        rig.wait(1).tell(ev.DeviceSampled(device, ev.Telemetry(**readings)))


@pytest.mark.parametrize("slowdown", [0.5, 2])
def test_a_devices_speed_is_learned_with_concurrency_divided_out(slowdown):
    rig = Rig().add(T4, "gpu", cores=0)
    rig.slowdown["gpu"] = slowdown
    for _ in range(15):
        for name in names(8):
            rig.push(name, HEAVY)
        rig.wait(2)
    assert rig.device("gpu").load == pytest.approx(8 * HEAVY_LOAD * slowdown, rel=0.05)


def test_what_was_learned_survives_a_restart():
    rig = Rig().add(T4, "gpu", cores=0)
    rig.slowdown["gpu"] = 2
    rig.play(names(4), 10, HEAVY)
    learned = rig.device("gpu").learned
    assert learned["encode_pixels_per_s"] == pytest.approx(300 * FULL_HD, rel=0.2)
    again = Rig().add(T4, "gpu", cores=0, learned=learned)
    again.push("a", HEAVY)
    assert again.device("gpu").load == pytest.approx(2 * HEAVY_LOAD, rel=0.2)


@pytest.mark.parametrize("speed", [0, -1, float("nan"), float("inf"), 1e-9])
def test_a_remembered_speed_that_cannot_be_right_is_ignored(speed):
    rig = Rig().add(T4, "gpu", cores=0, learned={"encode_pixels_per_s": speed})
    rig.push("a", HEAVY)
    assert rig.device("gpu").load == pytest.approx(HEAVY_LOAD, rel=0.01)


def test_the_overhead_of_tiny_segments_does_not_make_the_device_look_slow():
    rig = Rig().add(CPU, "cpu")
    rig.slowdown["cpu"] = 5
    rig.play(names(2), 20, TINY)
    assert rig.device("cpu").learned["cores_pixels_per_s"] > CPU.core_encode_pixels_per_s / 3


def test_another_programs_load_is_seen_before_any_segment_runs():
    rig = Rig().add(T4, "shared", "free", cores=0)
    sample(rig, "shared", 10, encoder_utilization=0.6)
    assert rig.transcode("a", HEAVY).device == "free"


def test_our_own_load_is_not_taken_for_another_programs():
    rig = Rig().add(T4, "gpu", cores=0)
    for _ in range(10):
        rig.push("a", HEAVY)
        sample(rig, "gpu", 1, encoder_utilization=0.9)
    assert rig.device("gpu").load == pytest.approx(HEAVY_LOAD, rel=0.05)


def test_memory_that_another_program_holds_is_not_booked():
    rig = Rig().add(T4, "shared", "free", cores=0)
    sample(rig, "shared", 1, memory_used_bytes=16300 * MIB)
    assert {rig.transcode(name).device for name in names(3)} == {"free"}


def test_an_old_sample_is_marked_stale():
    rig = Rig().add(T4, "gpu")
    sample(rig, "gpu", 1, throttling=("thermal",))
    assert not rig.device("gpu").telemetry_stale
    assert rig.wait(7).device("gpu").telemetry_stale


def test_transfer_time_counts_against_a_far_host():
    rig = Rig().add(H100, "far", host="far", cores=16).add(H100, "near", host="near", cores=16)
    rig.link_s["far"] = 0.5
    rig.play(names(2), 30)
    for name in names(2):
        rig.tell(ev.StreamEnded(name))
    assert rig.transcode("new").device == "near"


def test_a_chunk_that_stood_aside_does_not_make_the_cores_look_slow():
    rig = Rig().add(CPU, "cpu")
    before = rig.device("cpu").learned["cores_pixels_per_s"]
    rig.slowdown["cpu"] = 5
    rig.answer(rig.chunk("job"))
    assert rig.device("cpu").learned["cores_pixels_per_s"] == before
