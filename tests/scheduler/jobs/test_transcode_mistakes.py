"""Mistakes that `warmlane transcode` refuses before it needs a daemon."""

import sys

import pytest

from scheduler.cli.main import main


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["~no-such-user/a.mp4", "-o", "out"], "no known user"),
        (["a.mp4", "-o", "~no-such-user"], "no known user"),
        (["a" * 300, "-o", "out"], "too long"),
        (["a.mp4", "-o", "a" * 300], "too long"),
        (["a.mp4", "-o", "out", "--priority", "1001"], "--priority"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, capsys, args, cause):
    (tmp_path / "a.mp4").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["warmlane", "transcode", *args])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
