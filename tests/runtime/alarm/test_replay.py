"""`unhaze eval --alarm`."""

import json

import cv2
import pytest

from tests.runtime.alarm.valley import fogged, pale, row_at, valley
from tests.runtime.fakes import use_fake


@pytest.fixture
def days(tmp_path, monkeypatch):
    use_fake(monkeypatch, pale)
    (folder := tmp_path / "days").mkdir()
    for number, metres in enumerate([20_000] * 5 + [250, 20_000]):
        cv2.imwrite(str(folder / f"{number}.png"), fogged(valley(), metres).astype("uint8"))
    return folder


def test_pictures_are_replayed_in_the_order_of_their_names(cli, days):
    (days / "7.png").write_bytes((days / "0.png").read_bytes()[:99])
    result = cli("eval", days, "--alarm", "--interval", "4h", "--json")
    frames = json.loads(result.out)["frames"]
    assert [frame["name"] for frame in frames] == [f"{number}.png" for number in range(8)]
    assert [frame["fog"] for frame in frames] == ["fog"] * 4 + ["clear", "fog", "clear", "offline"]
    assert [frame["method"] for frame in frames[3:5]] == ["network", "learnt view"]
    assert "7.png: " in result.err

    summary = cli("eval", days, "--alarm", "--interval", "4h").out
    assert "Frames: 8, over 1 day, 4:00:00. Alarms: 2." in summary and "from 4.png on" in summary
    assert [line.count("#") > 10 for line in summary.splitlines()[-4:]] == [False, True, False, False]


def test_a_config_gives_a_cameras_settings(cli, days, tmp_path):
    landmarks = [{"at": [0.5, row_at(metres)], "metres": metres} for metres in (100, 400)]
    cameras = [{"name": "gate", "source": "demo", "landmarks": landmarks}, {"name": "yard", "source": "demo"}]
    (config := tmp_path / "site.yaml").write_text(json.dumps({"cameras": cameras, "alarm": {"fog": 0.49}}))
    command = "eval", days, "--alarm", "--interval", "1min", "--json", "--config", config
    frames = json.loads(cli(*command, "--camera", "gate").out)["frames"]
    assert [(frame["fog"], frame["visibility"]["max"]) for frame in frames[4:6]] == [
        ("haze", None),
        ("fog", 400),
    ]
    cli(*command).refused("--camera", "gate, yard")


def test_a_video_runs_at_its_own_pace(cli, days, clip):
    frames = json.loads(cli("eval", clip(), "--alarm", "--json").out)["frames"]
    assert (len(frames), frames[-1]["name"], frames[15]["seconds"]) == (30, "29", 1)


def test_bad_arguments_are_refused(cli, days):
    cli("eval", days, "--alarm").refused("--interval")
    cli("eval", days.parent, "--alarm", "--interval", "1h").refused("no pictures")
    cli("eval", days, "--interval", "1h").refused("--alarm")
    for text in ("3", "3m", "0s", "2d"):
        cli("eval", days, "--alarm", "--interval", text).refused("3min")
