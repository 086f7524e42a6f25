"""Live segments in, renditions out: Livepeer's HTTP push protocol, and FFmpeg's HLS uploads."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import hdrs, web
from pydantic import BaseModel, Field, ValidationError

from scheduler import livepeer
from scheduler.api.context import FLEET, STREAMS
from scheduler.api.intake import INTAKE
from scheduler.api.metrics import WATCHER
from scheduler.api.problems import Problem, as_problem
from scheduler.api.routing import Access, Routes
from scheduler.errors import UserError, describe
from scheduler.ladders import parse_ladder
from scheduler.live.ingest import Result, Upload, ingest
from scheduler.live.stream import Failure, Stream
from scheduler.units import checked_name
from workers.contract.media import Container, Ladder

log = logging.getLogger(__name__)
routes = Routes()

PLAYLIST_NAME = "index.m3u8"
# A push URL ends in a playlist's name for FFmpeg. Other clients add a segment's name to it.
PATHS = (
    "/live/{stream}/{name}",
    "/push/{key}/{stream}/{name}",
    f"/push/{{key}}/{{stream}}/{PLAYLIST_NAME}/{{name}}",
)
MEDIA_TYPES: dict[Container, str] = {"ts": "video/mp2t", "mp4": "video/mp4"}

_SEGMENT_NAME = re.compile(r"(?:.*[^0-9])?([0-9]{1,20})\.(ts|mp4)", re.IGNORECASE)


class PushQuery(BaseModel):
    ladder: str | None = Field(default=None, description="Names with commas between, or JSON.")


@routes.add(
    "PUT POST",
    *PATHS,
    access=Access.PUSH,
    takes=dict.fromkeys([*MEDIA_TYPES.values(), "application/octet-stream"]),
    gives=("multipart/mixed",),
)
async def push(request: web.Request, query: PushQuery) -> web.Response:
    """Transcode a live segment.

    With `Accept: multipart/mixed` the reply holds the renditions; otherwise it is empty.
    """
    name = request.match_info["name"]
    header = _livepeer_header(request)
    # A key is good for its own stream alone, so it can't be pointed at another.
    renamed = None if "key" in request.match_info else header.manifestID
    id = checked_name(renamed or request.match_info["stream"])

    with request.app[STREAMS].sending(id) as stream, _recording_failure(stream, name):
        if name.lower().endswith(".m3u8"):
            return _ignore_playlist(query)
        seq, container = _parse_name(name)
        ladder = _asked_ladder(query, header)
        with stream.playlist.expecting(seq):
            async with request.app[INTAKE].holding(request) as data:
                if not data:
                    raise Problem(400, "empty_body", "the body is empty; it should be the segment")
                upload = Upload(seq, data, container, ladder)
                result = await ingest(request.app[FLEET], stream, upload)
        stream.failing = False

    headers = _result_headers(result)
    if "multipart/mixed" not in request.headers.get(hdrs.ACCEPT, "").lower():
        return web.Response(headers=headers)
    boundary = secrets.token_hex(16)
    headers[hdrs.CONTENT_TYPE] = f"multipart/mixed; boundary={boundary}"
    return web.Response(body=b"".join(_parts(result, upload, boundary)), headers=headers)


@routes.add("DELETE", *PATHS, access=Access.PUSH)
async def delete_segment(request: web.Request) -> web.Response:
    """Accept and ignore FFmpeg's removal of an old segment."""
    return web.Response()


@routes.add("PUT POST", "/live/{name}", access=Access.PUSH)
async def push_to_flat_url(request: web.Request) -> web.Response:
    """Refuse a push whose URL names no stream."""
    raise UserError("the URL names no stream: push to /live/STREAM/index.m3u8 or /live/STREAM/0.ts")


def report_refusal(request: web.Request, problem: Problem) -> None:
    """FFmpeg never reads a reply, so the log has to say it too."""
    name = request.match_info["name"]
    context: dict[str, object] = {"stream": request.match_info.get("stream")}
    if (segment := _SEGMENT_NAME.fullmatch(name)) and request.method != hdrs.METH_DELETE:
        context["seq"] = int(segment[1])
        request.app[WATCHER].refused(problem.code)
    log.warning("refused %s with %d: %s", name, problem.status, problem, extra=context)


@contextmanager
def _recording_failure(stream: Stream, name: str) -> Iterator[None]:
    """Keeps the cause for `/v1/streams`."""
    try:
        yield
    except Exception as error:
        problem = as_problem(error)
        stream.failures += 1
        stream.failing = True
        stream.last_error = Failure(problem.code, problem.detail, time.time())
        raise problem from None


def _livepeer_header(request: web.Request) -> livepeer.Configuration:
    try:
        return livepeer.Configuration.model_validate_json(
            request.headers.get(livepeer.HEADER) or "{}"
        )
    except ValidationError as error:
        raise Problem(400, "bad_ladder", f"{livepeer.HEADER}: {describe(error)}") from None


def _asked_ladder(query: PushQuery, header: livepeer.Configuration) -> Ladder | None:
    items = [*(header.presets or ()), *(header.profiles or ())]
    try:
        if query.ladder is not None:
            return parse_ladder(query.ladder)
        return parse_ladder(items) if items else None
    except UserError as error:
        raise Problem(400, "bad_ladder", str(error)) from None


def _ignore_playlist(query: PushQuery) -> web.Response:
    if query.ladder is not None:
        raise UserError(
            "a ladder on the playlist's URL never reaches the segments: declare the stream with "
            "it, or put it on the URL given to -hls_segment_filename"
        )
    return web.Response()


def _parse_name(name: str) -> tuple[int, Container]:
    if name.lower().endswith((".m4s", "init.mp4")):
        raise UserError("fMP4 fragments can't be decoded alone: use -hls_segment_type mpegts")
    if not (match := _SEGMENT_NAME.fullmatch(name)):
        raise UserError(f"{name!r} is not a segment's name: end it in a number and .ts or .mp4")
    return int(match[1]), "ts" if match[2].lower() == "ts" else "mp4"


def _result_headers(result: Result) -> dict[str, str]:
    headers = {"Warmlane-Dropped": result.dropped} if result.dropped else {}
    if ran := result.delivery:
        timings = {"queue": ran.queue_s, "open": ran.open_s, "transcode": ran.transcode_s}
        headers |= {
            "Warmlane-Device": ran.device,
            "Warmlane-Session": str(ran.session),
            "Warmlane-Start": ran.start,
            "Server-Timing": ", ".join(f"{name};dur={s * 1000:.1f}" for name, s in timings.items()),
        }
    return headers


def _parts(result: Result, upload: Upload, boundary: str) -> Iterator[bytes]:
    """Written out by hand: MistServer needs exactly these headers, in this letter case."""
    for name, encoded in result.renditions.items():
        data = encoded.data[upload.container]
        filename = f"{name}_{upload.seq}.{upload.container}"
        yield (
            f"--{boundary}\r\n"
            f'Content-Disposition: attachment; filename="{filename}"\r\n'
            f"Content-Length: {len(data)}\r\n"
            f'Content-Type: {MEDIA_TYPES[upload.container]}; name="{filename}"\r\n'
            f"Rendition-Name: {name}\r\n\r\n"
        ).encode()
        yield data
        yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()
