"""What handlers can reach, by key on the application."""

from aiohttp import web

from scheduler.live.streams import Streams
from scheduler.runtime.fleet import Fleet
from scheduler.settings import Settings

SETTINGS = web.AppKey("settings", Settings)
FLEET = web.AppKey("fleet", Fleet)
STREAMS = web.AppKey("streams", Streams)
