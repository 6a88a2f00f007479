"""A stream's counts, latency and health."""

from types import SimpleNamespace

import pytest

from tests.runtime.fakes import fake_dehazer
from unhaze.runtime.status.statistics import Meter, OutputReport
from unhaze.runtime.status.stream import StreamStatus


def test_percentiles_are_rounded_up_by_at_most_one_bucket():
    meter = Meter()
    for milliseconds in range(1, 101):
        meter.frame_out(milliseconds / 1000)
    for found, exact in zip(meter.percentiles().model_dump().values(), (50, 95, 99), strict=True):
        assert exact <= found <= 1.045 * exact
    assert meter.histogram()[1] == pytest.approx(5.05)


def test_the_first_thing_that_is_wrong_is_named():
    status = StreamStatus("gate", "rtsp://gate", fake_dehazer(), timeout=600)
    status.outputs = [
        lambda: OutputReport(output="a.mp4", state="failing", frames_written=0, frames_dropped=1)
    ]
    status.state, status.reason = "offline", "it has gone silent"
    assert status.problem() == "offline: it has gone silent"
    status.state = "live"
    assert status.problem() == "frames have stopped"
    status.meter.frame_out(0.01)
    assert status.problem() == "cannot write to a.mp4"
    status.outputs = []
    assert status.problem() is None


@pytest.mark.parametrize("spacing", [0.04, 1, 2, 10, 60])
def test_the_recent_rate_is_true_however_slow_until_the_frames_stop(monkeypatch, spacing):
    meter, now = Meter(), 1000.0
    monkeypatch.setattr("unhaze.runtime.status.statistics.time", SimpleNamespace(monotonic=lambda: now))
    for _ in range(5):
        meter.frame_out(0.01)
        now += spacing
    assert meter.recent() == (pytest.approx(1 / spacing), 0.01)
    now += 3 + spacing
    assert meter.recent() == (0, None)
