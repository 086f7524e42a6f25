"""The token, keyed URLs, trusted networks and web origins."""

import re

import pytest

from scheduler.api.app import all_routes
from scheduler.api.routing import Access
from tests.support import live
from tests.support.daemon import Daemon

PLAYER = "https://player.example"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    flags = "--allow-origin", PLAYER, "--push-from", "192.0.2.0/24"
    with Daemon(tmp_path_factory.mktemp("guarded"), *flags, token="sesame") as daemon:
        yield daemon


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Basic sesame", "Bearer s\xe9same"])
def test_every_route_but_the_open_ones_needs_the_token(guarded, authorization):
    for route in all_routes():
        if route.access is not Access.OPEN and route.method != "OPTIONS":
            path = re.sub(r"\{(?:[^{}]|\{.*?\})*\}", "1", route.path)
            reply = guarded.request(route.method, path, headers={"Authorization": authorization})
            assert reply.problem(401)["code"] == "unauthorized", route
    assert guarded.get("/healthz", anonymous=True).status == 200
    assert guarded.get("/readyz", anonymous=True).status == 200


def test_a_key_is_good_for_one_stream_and_one_purpose(guarded):
    ours, _ = (
        guarded.request("PUT", f"/v1/streams/{id}", json_body={"ladder": live.LADDER}).ok().json()
        for id in ("ours", "theirs")
    )
    push, play = ours["push_url"].replace("index.m3u8", "0.ts"), ours["playback_url"]
    push_key, play_key = push.split("/")[4], play.split("/")[4]

    def put(url, **headers):
        return guarded.request("PUT", url, live.segments()[0], headers=headers, anonymous=True)

    put(push, **{"Livepeer-Transcode-Configuration": '{"manifestID": "theirs"}'}).ok()
    assert (guarded.stream("ours")["segments"], guarded.stream("theirs")["segments"]) == (1, 0)
    assert "big/index.m3u8" in guarded.get(play, anonymous=True).ok().text

    put(push.replace("ours", "theirs")).problem(401)
    put(push.replace(push_key, play_key)).problem(401)
    guarded.get(play.replace(play_key, push_key), anonymous=True).problem(401)
    guarded.get(play.replace("ours", "theirs"), anonymous=True).problem(401)
    guarded.request("DELETE", "/v1/streams/ours").ok()
    put(push).problem(401)
    assert push_key not in guarded.log


@pytest.mark.parametrize("method", ["GET", "OPTIONS"])
def test_cors_is_for_the_allowed_players_and_for_playback_alone(guarded, method):
    def allowed(path, origin):
        reply = guarded.request(method, path, headers={"Origin": origin})
        return reply.headers["Access-Control-Allow-Origin"]

    assert allowed("/hls/cam/master.m3u8", PLAYER) == PLAYER
    assert allowed("/hls/cam/master.m3u8", "https://other.example") is None
    assert allowed("/v1/streams", PLAYER) is None


def test_trusted_senders_and_public_playback_open_nothing_else(tmp_path):
    flags = "--push-from", "127.0.0.0/8", "--public-playback"
    with Daemon(tmp_path, *flags, token="sesame") as daemon:
        live.push(daemon, "cam", 0, anonymous=True).ok()
        daemon.get("/hls/cam/master.m3u8", anonymous=True).ok()
        daemon.get("/v1/streams", anonymous=True).problem(401)
        from_a_page = {"Origin": "https://other.example"}
        live.push(daemon, "cam", 1, anonymous=True, headers=from_a_page).problem(403)


@pytest.mark.parametrize(
    "headers, code",
    [
        ({"Origin": "https://other.example"}, "forbidden_origin"),
        ({"Origin": "null"}, "forbidden_origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "forbidden_origin"),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, "forbidden_host"),
    ],
)
def test_without_a_token_foreign_pages_are_refused(daemon, headers, code):
    assert daemon.get("/v1/devices", headers=headers).problem(403)["code"] == code
    daemon.get("/v1/devices", headers={"Origin": daemon.url, "Sec-Fetch-Site": "same-origin"}).ok()
