"""The searches and the yardstick, on workloads whose answers can be worked out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.simulation.capacity import capacity, gpus_needed, highest
from scheduler.simulation.run import run
from scheduler.simulation.scenario import Scenario
from scheduler.simulation.traffic import generate


def plain(fleet, streams=20, ladder="1080p", workload=(), **more):
    """Equal, endless 1080p30 streams. At 1080p out, 20 of them fill a turing's encoder."""
    return Scenario.model_validate(
        {
            "streams": streams,
            "measure_from_s": 30,
            "measure_until_s": 90,
            "fleet": fleet,
            "workload": {
                "sources": [{"width": 1920, "height": 1080}],
                "ladders": [{"renditions": ladder}],
                "segments": [{"duration_s": 2}],
                "mean_lifetime_s": float("inf"),
                "start_within_s": 10,
                "jitter": 0,
                "stream_sigma": 0,
                "segment_sigma": 0,
                **dict(workload),
            },
            **more,
        }
    )


def turing(count=1):
    return {"model": "turing", "count": count, "encode_fps": 606}  # No tie at exactly full.


@given(st.integers(0, 5000), st.integers(1, 5000))
def test_the_search_ends_within_a_hundredth_from_any_hint(limit, hint):
    assert limit / 1.01 <= highest(lambda n: n <= limit, hint) <= limit
    assert highest(lambda n: n <= limit, hint, precision=0) == limit


def test_a_good_hint_needs_two_runs():
    asked = []
    assert highest(lambda n: asked.append(n) or n <= 80, hint=80) == 80
    assert asked == [80, 81]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        (plain([turing(2)]), 2 * 606 // 30),
        (plain([turing(), {"model": "ada", "encode_fps": 900}]), (606 + 2 * 900) // 30),
        (plain([turing()], ladder="144p"), 2 * 771 // 30),
        (
            plain([turing(2)], incidents=[{"gpu": 0, "from_s": 20, "until_s": 300, "loses": 0.5}]),
            30,
        ),
        (plain([turing(2)], incidents=[{"gpu": 1, "from_s": 20, "until_s": 300}]), 20),
    ],
    ids=["encoders", "two models", "decoders", "neighbour", "death"],
)
def test_the_yardsticks_capacity_is_the_pools_speed_over_a_streams_work(scenario, expected):
    long_enough = scenario.but(measure_until_s=300)  # For the least overload to show.
    assert capacity(long_enough, "ideal", hint=expected - 1).streams == expected


def test_the_yardstick_gives_a_segment_one_engine():
    outcome = run(plain([turing(8)], streams=1), "ideal")
    assert outcome.steady_segment.median_s == pytest.approx(60 / 606)


def test_a_stream_too_heavy_for_any_engine_means_no_capacity_and_no_fleet():
    scenario = plain([turing() | {"encode_fps": 20}], streams=2)
    assert capacity(scenario, "ideal").streams == 0
    assert gpus_needed(scenario, generate(scenario, 1), "ideal") is None


@pytest.mark.parametrize(("streams", "gpus"), [(20, 1), (21, 2), (100, 5)])
def test_gpus_needed_is_the_work_over_a_gpus_speed(streams, gpus):
    scenario = plain([turing(3)], streams)
    assert gpus_needed(scenario, generate(scenario, 1), "ideal") == gpus


def test_a_hopeless_run_is_given_up_early():
    scenario = plain([turing()], streams=40)
    given_up, whole = run(scenario, "ideal", give_up=True), run(scenario, "ideal")
    assert not given_up.carried
    assert whole.segments / 100 < given_up.late < whole.late / 10


def test_livepeer_is_given_a_session_limit_where_that_helps():
    # Five GPUs hold 100 of these. The 101st overloads one, unless it is the 1% that is refused.
    fleet = [turing(5) | {"open_s": 0}]
    found = capacity(
        plain(fleet, 101, workload={"start_within_s": 2}, measure_from_s=40, measure_until_s=50),
        "livepeer",
    )
    assert (found.streams, found.at_capacity.max_sessions) == (101, 100)
