"""One job from start to end: fetch, split, transcode the chunks and the audio, join, publish.

Each step leaves its result on disk and is skipped if that is there, so a restart runs them again.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import aiohttp

from scheduler.core.commands import Refusal
from scheduler.jobs import disk
from scheduler.jobs.access import allowed_input, allowed_output, is_url
from scheduler.jobs.disk import Folders, off_loop
from scheduler.jobs.fetch import fetch
from scheduler.jobs.job import Checkpoint, Job, JobError, Made
from scheduler.jobs.settings import JobSettings
from scheduler.jobs.slots import Slots
from scheduler.jobs.store import Store
from scheduler.runtime.fleet import Fleet, Outcome, Rejected
from workers.contract.files import Join, MakeAudio, Plan, Split
from workers.contract.geometry import resolve
from workers.contract.limits import MAX_FRAMES_OUT_PER_FRAME_IN
from workers.contract.media import Shape

SPLIT_PROGRESS, CHUNKS_PROGRESS = 0.02, 0.95
ASSUMED_CHUNKS = 4
"""What a file counts for while it is being split."""
RETRY_AFTER_S = (1, 5, 30)


@dataclass(frozen=True, slots=True)
class Tools:
    """What all runs share."""

    settings: JobSettings
    store: Store
    folders: Folders
    fleet: Fleet
    http: aiohttp.ClientSession
    slots: Slots


class Run:
    def __init__(self, job: Job, tools: Tools, on_demand_fell: Callable[[], None]) -> None:
        self.job = job
        self.demand = ASSUMED_CHUNKS
        """How many chunks it could keep in flight; at least 1."""
        self._tools = tools
        self._on_demand_fell = on_demand_fell
        self._workspace = tools.folders.workspace(job.id)
        self._progress = job.progress
        self._left = 0

    async def carry_out(self) -> dict[str, object]:
        """Returns the fields that success gives the job."""
        source = await self._source()
        self._checkpoint = await self._split(source)
        plan = self._checkpoint.plan
        self._shape = resolve(self.job.order.ladder, plan.source)
        _check_frame_rates(plan, self._shape)
        audio = MakeAudio(source, self._workspace, plan)
        async with asyncio.TaskGroup() as group:
            if plan.has_audio and not await off_loop(self._workspace.audio.exists):
                group.create_task(self._tools.fleet.files.call(audio))
            await self._transcode()
        return await self._join()

    async def _source(self) -> Path:
        tools, named = self._tools, self.job.order.input
        kept = tools.folders.source(self.job.id)
        if named and not is_url(named):
            return await off_loop(allowed_input, named, tools.settings.input_root)
        if named and not await off_loop(kept.exists):
            self._want(1)  # A slow server must not keep the fleet from other jobs.
            await fetch(tools.http, named, kept, tools.settings)
        return kept

    async def _split(self, source: Path) -> Checkpoint:
        stamp = await off_loop(disk.stamp, source)
        checkpoint = await off_loop(disk.load_checkpoint, self._workspace)
        if checkpoint is None or checkpoint.source_stamp != stamp:
            await off_loop(disk.make_empty, self._workspace.root)
            split = Split(source, self._workspace, self._tools.settings.min_free_disk)
            plan = await self._tools.fleet.files.call(split)
            checkpoint = Checkpoint(source_stamp=stamp, plan=plan)
            await off_loop(disk.save_checkpoint, self._workspace, checkpoint)
        return checkpoint

    async def _transcode(self) -> None:
        count = len(self._checkpoint.plan.chunks)
        indexes = await off_loop(disk.unfinished_chunks, self._workspace, count)
        self._left = len(indexes)
        self._want(self._left)
        async with asyncio.TaskGroup() as group:
            for index in indexes:
                await self._tools.slots.acquire(self.job.rank)
                task = group.create_task(self._finish_chunk(index))
                task.add_done_callback(lambda _: self._tools.slots.release())
                if self._checkpoint.encoder is None:
                    # The first runs alone: it settles the encoder, and starts rate control.
                    await asyncio.wait([task])

    async def _finish_chunk(self, index: int) -> None:
        try:
            outcome = await self._run_chunk(index)
        except Rejected as rejected:
            if rejected.refusal is not Refusal.BAD_MEDIA:
                raise
            await off_loop(disk.save_result, self._workspace, index, rejected.detail)
        else:
            if self._checkpoint.encoder is None:
                encoder = outcome.delivery.path.encoder
                self._checkpoint = self._checkpoint.model_copy(update={"encoder": encoder})
                await off_loop(disk.save_checkpoint, self._workspace, self._checkpoint)
            await off_loop(disk.save_result, self._workspace, index, outcome.transcoded)
        self._left -= 1
        self._want(self._left)
        await self._report_progress()

    async def _run_chunk(self, index: int) -> Outcome:
        plan = self._checkpoint.plan
        chunk = plan.chunks[index]
        data = await off_loop(self._workspace.piece(chunk.piece).read_bytes)
        pauses_s = iter(RETRY_AFTER_S)
        while True:
            try:
                return await self._tools.fleet.run_chunk(
                    job=self.job.id,
                    index=index,
                    data=data,
                    shape=replace(self._shape, source=plan.formats[chunk.format]),
                    duration_s=chunk.duration_s,
                    window=chunk.window,
                    containers=("ts",),
                    priority=self.job.order.priority,
                    encoder=self._checkpoint.encoder,
                )
            except Rejected as rejected:
                # A spell of bad luck in the fleet is no reason to lose an hour's work.
                if rejected.refusal is not Refusal.FAILED or not (pause_s := next(pauses_s, 0)):
                    raise
            await asyncio.sleep(pause_s)

    async def _join(self) -> dict[str, object]:
        tools, order, outputs = self._tools, self.job.order, self._shape.outputs
        if order.output:
            await off_loop(allowed_output, str(order.output), tools.settings.output_root)
        staging = tools.folders.staging(self.job)
        await off_loop(disk.make_empty, staging)
        plan, reserve = self._checkpoint.plan, tools.settings.min_free_disk
        joined = await tools.fleet.files.call(
            Join(self._workspace, plan, outputs, order.format, staging, reserve)
        )
        made = tuple(
            Made(rendition=out.rendition.name, file=file, width=out.width, height=out.height)
            for out, file in zip(outputs, joined.files, strict=True)
        )
        return {
            "outputs": made,
            "size_bytes": await off_loop(tools.folders.publish, self.job),
            "duration_s": plan.duration_s,
            "warnings": joined.warnings,
            "progress": 1.0,
        }

    def _want(self, chunks: int) -> None:
        self.demand = max(1, chunks)
        self._on_demand_fell()

    async def _report_progress(self) -> None:
        done = 1 - self._left / len(self._checkpoint.plan.chunks)
        progress = round(SPLIT_PROGRESS + CHUNKS_PROGRESS * done, 3)
        if progress > self._progress:
            self._progress = progress
            await self._tools.store.advance(self.job.id, progress=progress)


def _check_frame_rates(plan: Plan, shape: Shape) -> None:
    for output in shape.outputs:
        frames = round((output.rendition.fps or 0) * plan.duration_s)
        if frames > MAX_FRAMES_OUT_PER_FRAME_IN * plan.frames:
            raise JobError(
                Refusal.OVER_LIMIT,
                f"{plan.frames} frames would become {frames} in {output.rendition.name};"
                f" the limit is {MAX_FRAMES_OUT_PER_FRAME_IN} for each",
            )
