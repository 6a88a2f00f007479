"""Sound in recordings, fed faster than real time."""

from fractions import Fraction

import av
import numpy as np
import pytest

from tests.runtime.jobs import camera_job
from tests.runtime.live import beacon
from tests.runtime.live.checks import assert_plays, need
from unhaze.media.sound.aac import RATE, TICKS, SoundEncoder
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.media.writing.packets import PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.endpoints import parse_output
from unhaze.runtime.live.outputs.recording import Recorder

SUFFIXES = (".mp4", ".mkv", ".ts")
CLOSE = 0.03  # seconds. A beep is found to within a packet, which has 21 ms.


def beep(start, rate=8000, layout="mono", seconds=0.02):
    times = start + np.arange(round(rate * seconds)) / rate
    wave = np.float32(0.5 * np.sin(2 * np.pi * 900 * times) * beacon.is_on(times))
    frame = av.AudioFrame.from_ndarray(np.tile(wave, (1 + (layout == "stereo"), 1)), "fltp", layout)
    frame.rate = rate
    return frame


class Camera:
    """Flashes and beeps into a recording, with its sound 0.3 s behind its picture."""

    def __init__(self, path, **options):
        need("ffmpeg")
        self.recorder = Recorder(parse_output(str(path)), camera_job(**options))
        self.channels, self.frames = 1, 0
        self.sound = SoundEncoder(1, self.recorder.write_sound)
        self._picture = PacketEncoder(self._frame(0), Fraction(10), EncoderSettings(), self._deliver)

    def play(self, start, end, *, sound=True, dropped=(), **form):
        steps = range(round(start * 50), round(end * 50))
        for step in range(steps.start, steps.stop + 15):
            if step in steps and step % 5 == 0 and step // 5 not in dropped:
                self.show(step / 50)
            if sound and step - 15 in steps:
                self.sound.write(beep((step - 15) / 50, **form), (step - 15) / 50)

    def show(self, time):
        self._picture.write(self._frame(time))

    def close(self):
        self._picture.close()
        self.sound.flush()
        self.recorder.close()

    def _frame(self, time):
        return Frame((np.full((48, 64, 3), 255 if beacon.is_on(time) else 128, np.uint8),), time=time)

    def _deliver(self, packet):
        self.frames += 1
        self.recorder.write(packet._replace(channels=self.channels))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sound_stays_in_sync_when_it_starts_late_changes_after_an_outage_and_stops(tmp_path, suffix):
    camera = Camera(path := tmp_path / f"out{suffix}")
    camera.play(0, 3.6, sound=False)
    camera.play(3.6, 6, dropped=(43, 44, 45, 46, 47))
    camera.recorder.flush()
    assert len(assert_plays(path).times) == camera.frames
    camera.play(12, 14.4, rate=44_100, layout="stereo")
    camera.play(14.4, 18, sound=False)
    camera.play(18, 19.2)
    camera.close()

    assert len(assert_plays(path).times) == camera.frames
    for by_count in (False, True):
        heard = abs(beacon.offsets(path, by_count=by_count)) < CLOSE
        assert heard.tolist() == 3 * [False] + 4 * [True] + 3 * [False] + [True]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_segments_are_in_sync_and_lose_no_sound_between_them(tmp_path, suffix):
    camera = Camera(tmp_path / f"out{suffix}", segment_seconds=2)
    camera.play(0, 4)
    camera.close()

    offsets, packets = [], 0
    for path in tmp_path.iterdir():
        offsets += [*beacon.offsets(path)]
        with av.open(path) as container:
            packets += sum(packet.size > 0 for packet in container.demux(audio=0))
    assert offsets == pytest.approx([0] * 3, abs=CLOSE)
    assert 0 <= packets - 4 * RATE / 1024 < 2


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_an_outage_of_a_week_keeps_every_frame_and_the_sync(tmp_path, suffix):
    camera, week = Camera(path := tmp_path / f"out{suffix}"), 7 * 86_400
    camera.play(0, 1.2)
    camera.recorder.flush()
    camera.play(week, week + 1.2)
    camera.close()

    assert len(assert_plays(path).times) == 24
    with av.open(path) as container:
        loud = [frame.time for frame in container.decode(audio=0) if frame.to_ndarray().std() > 0.1]
    assert min(time for time in loud if time > 2) == pytest.approx(week + 0.4, abs=CLOSE)


@pytest.mark.parametrize("spacing", [0.02, 0.14, 0.9])
def test_sound_moves_no_frame_and_keeps_few_off_the_disk(tmp_path, spacing):
    camera, shown = Camera(path := tmp_path / "out.mp4"), []
    for step in range(150):
        if step % round(spacing * 50) == 0 and not 20 < step < 30:
            camera.show(step / 50)
            shown.append(step / 50)
        camera.sound.write(beep(step / 50), step / 50)
    with av.open(path) as container:
        stored = sum(packet.size > 0 for packet in container.demux(video=0))
    camera.close()

    assert shown[stored] > 3 - 1.5
    assert assert_plays(path).times == pytest.approx(shown, abs=1e-3)


def test_a_camera_that_gains_sound_gets_a_new_file(tmp_path):
    camera = Camera(tmp_path / "out.mp4")
    camera.channels = 0
    camera.play(0, 1.2, sound=False)
    camera.channels = 1
    camera.play(3.6, 4.8)
    camera.close()

    first, second = sorted(tmp_path.iterdir())
    assert list(beacon.tracks(first)) == ["video"]
    assert beacon.offsets(second) == pytest.approx([0], abs=CLOSE)


@pytest.mark.parametrize(("speed", "jitter"), [(1.0005, 0), (0.9995, 0), (1, 0.04)])
def test_a_fast_slow_or_jittery_sample_clock_is_followed_without_a_click(speed, jitter):
    sounds, rng, count = [], np.random.default_rng(0), 300 if jitter else 3000
    encoder, decoder = SoundEncoder(1, sounds.append), av.CodecContext.create("aac", "r")
    decoder.sample_rate, decoder.layout = RATE, "mono"
    steady = av.AudioFrame.from_ndarray(np.full((1, 960), 0.5, np.float32), "fltp", "mono")
    steady.rate = RATE
    for step in range(count):
        encoder.write(steady, step / 50 * speed + (step and rng.uniform(-jitter, jitter)))
    encoder.flush()

    assert set(np.diff([sound.pts for sound in sounds])) == {TICKS}
    samples = np.hstack([decoder.decode(av.Packet(sound.data))[0].to_ndarray()[0] for sound in sounds])
    loud = np.flatnonzero(samples > 0.25)
    assert len(loud) == loud[-1] - loud[0] + 1
    assert len(loud) / RATE == pytest.approx(count / 50 * speed, abs=0.01)
