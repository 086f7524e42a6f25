"""The rules for hosts. Nothing here makes a connection."""

import pytest

from scheduler.jobs.access import allowed_url
from scheduler.jobs.fetch import without_secrets
from scheduler.jobs.job import JobError
from scheduler.jobs.settings import JobSettings

HOSTS = JobSettings(
    allow_host="Media.test, *.cdn.test , hooks.test:443, https://pasted.test/a/b, ::1"
).allow_host


@pytest.mark.parametrize(
    "url",
    [
        "http://media.test:8000/a",
        "HTTPS://MEDIA.TEST/a b.mp4",
        "https://user:secret@media.test/",
        "https://eu.cdn.test/",
        "https://hooks.test/",
        "http://pasted.test/",
        "http://[::1]:1/",
    ],
)
def test_allowed(url):
    assert allowed_url(url, HOSTS).scheme in ("http", "https")


@pytest.mark.parametrize(
    "url",
    [
        "http://media.test.other.test/",
        "http://media.test@other.test/",
        "http://other.test\\.cdn.test/",
        "http://other.test#.cdn.test/",
        "http://notcdn.test/",
        "http://hooks.test/",
        "file://media.test/a",
        "http://media.test:port/",
        "http://media.test/\ud800",
        "http://",
    ],
)
def test_refused(url):
    with pytest.raises(JobError):
        allowed_url(url, HOSTS)


@pytest.mark.parametrize(
    "url",
    [
        "\N{NO-BREAK SPACE}http://media.test:81/a ",
        "http://user:\N{ACCOUNT OF}@media.test:81/a?signature=secret",
    ],
)
def test_a_url_that_is_accepted_can_be_shown(url):
    allowed_url(url, HOSTS)
    assert without_secrets(url) == "http://media.test:81/a"
