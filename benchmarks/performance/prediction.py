"""How well a model from `warmlane bench --model` predicts this machine's capacity for other work.

    python benchmarks/performance/prediction.py CLIP OUT --other CLIP_720P
    python benchmarks/performance/prediction.py CLIP OUT --other CLIP_720P --devices cpu \
        --ladder 360p,240p

The model is measured with CLIP, and `warmlane plan` predicts how many streams of the other clip and
the ladder one host keeps 99% on time. Then real streams are sent through HTTP, to a new daemon for
each load. As in `plan`, they start over a minute, which isn't counted. The other clip is first
encoded again with a keyframe every 2 s, at its own size, rate and bitrate.

A shared machine's speed wanders from minute to minute, so each run measures a new model and then
searches, and the means of all runs are compared too.
"""

import argparse
import asyncio
import json
import math
import os
import subprocess
import sys
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import av
import harness

from scheduler.bench.load import LoadGenerator
from scheduler.bench.score import Row, summarise
from scheduler.runtime.tasks import task_group
from scheduler.simulation.sample import MEASURE_FROM_S, RAMP_S
from workers.contract.clips import SegmentedClip

LAST_REPLY_S = 2 * harness.SEGMENT_S
STEP = 0.05
MAX_OTHER_S = 8


def warmlane(devices: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", "scheduler", *map(str, arguments), "--json"]
    env = os.environ | {"WARMLANE_DEVICES": devices}
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def with_even_keyframes(clip: Path, path: Path) -> SegmentedClip:
    with av.open(clip) as source, av.open(path, "w") as copy:
        old = source.streams.video[0]
        every = round(harness.SEGMENT_S * old.average_rate)
        frames = list(islice(source.decode(old), round(MAX_OTHER_S * old.average_rate)))
        params = {"preset": "veryfast", "x264-params": f"keyint={every}:scenecut=0"}
        new = copy.add_stream("libx264", old.average_rate, options=params)
        for name in "width", "height", "bit_rate":
            setattr(new.codec_context, name, getattr(old.codec_context, name))
        for number, frame in enumerate(frames[: len(frames) // every * every]):
            frame.pts, frame.time_base = number, 1 / old.average_rate
            frame.pict_type = av.video.frame.PictureType.NONE
            copy.mux(new.encode(frame))
        copy.mux(new.encode())
    return harness.cut_clip(path)


async def trial(
    options: argparse.Namespace, clip: SegmentedClip, streams: int, results: harness.Results
) -> tuple[bool, int]:
    """Whether the load was carried, and how many of its streams were admitted."""
    rows: list[Row] = []
    from_s = options.ramp_s + options.settle_s
    until_s = from_s + options.seconds
    async with (
        harness.daemon(options.devices) as client,
        LoadGenerator(client, clip, streams, options.ladder, rows.append) as load,
        task_group() as group,
    ):
        sending = group.create_task(load.live(until_s + LAST_REPLY_S, ramp_s=options.ramp_s))
        await asyncio.sleep(until_s + LAST_REPLY_S)
        listed = await harness.get(client, "/v1/devices")
        sending.cancel()  # Or the last to start would send for a whole ramp more.
    measured = summarise([row for row in rows if from_s <= row.due_s < until_s])
    unanswered = round(streams * options.seconds / harness.SEGMENT_S) - measured.segments
    device = listed["devices"][0]
    results.note(
        "trial",
        **asdict(measured),
        unanswered=unanswered,
        on_time_with_start=summarise(rows).on_time,
        load=device["load"],
        minimal_load=device["minimal_load"],
        admitted=device["streams"],
        spare_streams=listed["spare_streams"],
        refusal=next((row.detail for row in rows if row.outcome == "refused"), None),
    )
    return measured.sustained and unanswered <= 0, device["streams"]


def predict(options: argparse.Namespace, clip: SegmentedClip, results: harness.Results) -> int:
    path = options.out / "model.toml"
    measuring = "--model", path, "--seconds", options.model_seconds
    results.note("model", **warmlane(options.devices, "bench", options.clip, *measuring))
    source = f"{clip.source.width}x{clip.source.height}p{clip.source.fps}"
    work = "--streams", 1, "--source", source, "--ladder", options.ladder
    [row] = warmlane(options.devices, "plan", "--host", path, *work)["results"]
    return round(row["streams_per_host"])


async def search(
    options: argparse.Namespace, clip: SegmentedClip, hint: int, results: harness.Results
) -> int:
    """The most streams that the machine carries."""
    carried, too_many, streams = 0, math.inf, max(hint, 1)
    stride = max(round(STEP * hint), 1)
    while too_many - carried > 1:
        sustained, admitted = await trial(options, clip, streams, results)
        if sustained:
            carried = streams
            streams = min(carried + stride, too_many - 1)
        else:
            too_many = streams
            streams = max(min(admitted, too_many - 1), carried + 1)
    return carried


async def main(options: argparse.Namespace) -> None:
    results, predicted, real = harness.Results(options.out), [], []
    clip = with_even_keyframes(options.other, options.out / "other.mp4")
    for _ in range(options.runs):
        predicted.append(predict(options, clip, results))
        real.append(await search(options, clip, predicted[-1], results))
        results.note("run", predicted=predicted[-1], real=real[-1])
    error = round(sum(predicted) / sum(real) - 1, 3) if sum(real) else None
    results.note("result", predicted=predicted, real=real, error_of_means=error)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.set_defaults(ladder="720p,480p,240p")
    add = parser.add_argument
    add("--other", type=Path, required=True, help="a clip of another format")
    add("--seconds", type=float, default=10, help="that each load is measured for")
    add("--ramp-s", type=float, default=RAMP_S, help="within which the streams begin")
    add("--settle-s", type=float, default=MEASURE_FROM_S - RAMP_S, help="before measuring")
    add("--model-seconds", type=float, default=30)
    asyncio.run(main(parser.parse_args()))
