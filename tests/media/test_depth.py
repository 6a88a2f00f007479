"""Video of 10 bits, and HDR."""

import struct
import threading

import av
import cv2
import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, lifted, psnr
from tests.runtime.jobs import file_job, run_file, status_of
from tests.runtime.player import ffmpeg, probe, record, shown
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.runtime.files.video import dehaze_file
from unhaze.runtime.web.pictures import Snapshots

LOSSLESS = EncoderSettings("ffv1")
TRANSFERS = ["smpte2084", "arib-std-b67"]
SDR = "primaries=bt709:transfer=bt709"
DISPLAY = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"


def as_hdr(transfer, nits=203):
    """FFmpeg's options that put white at `nits`."""
    tags = f"-color_primaries bt2020 -color_trc {transfer} -colorspace bt2020nc"
    scale = f"zscale=pin=bt709:tin=bt709:min=gbr:p=bt2020:t={transfer}:m=bt2020nc:r=tv:npl={nits}"
    return f"-vf format=gbrp,{scale},format=yuv420p10le {tags}"


def displayed(path):
    return shown(path, f"zscale={SDR}:npl=203,format=gbrp")


def harder(rgb):
    return 1.3 * rgb - 0.2


def luma(path):
    planes = ffmpeg("-i", path, "-vf extractplanes=y -pix_fmt gray10le -f rawvideo -")
    return np.frombuffer(planes, np.uint16).astype(int)


def mastering(path):
    """The display's red, green, blue, white and nits, and the light levels. ffprobe 5 omits H.264's."""
    with av.open(str(path)) as container:
        data = next(container.decode(video=0)).side_data
    ratios = np.frombuffer(bytes(data["MASTERING_DISPLAY_METADATA"]), np.int32)[:20]
    return [*ratios[::2] / ratios[1::2], *struct.unpack("2I", bytes(data["CONTENT_LIGHT_LEVEL"]))]


@pytest.mark.parametrize("levels", ["tv", "pc"])
def test_ten_bits_pass_through_exactly_and_are_corrected_with_ten(tmp_path, levels):
    options = f"-c:v ffv1 -vf scale=out_range={levels} -color_range {levels} -pix_fmt yuv420p10le"
    source = record(tmp_path / "in.mkv", options, frames=2)
    run_file(source, tmp_path / "same.mkv", fake_dehazer(strength=0), encoding=LOSSLESS)
    run_file(source, tmp_path / "out.mkv", fake_dehazer(), encoding=LOSSLESS)
    assert np.array_equal(luma(tmp_path / "same.mkv"), luma(source))
    assert (luma(tmp_path / "out.mkv") % 4 > 0).mean() > 0.6
    assert psnr(shown(tmp_path / "out.mkv"), lifted(shown(source))) > 42


@pytest.fixture(scope="module")
def hdr10(tmp_path_factory):
    x265 = f"-c:v libx265 -x265-params log-level=none:master-display={DISPLAY}:max-cll=1000,400"
    return record(tmp_path_factory.mktemp("hdr") / "in.mp4", f"{as_hdr('smpte2084')} {x265}", frames=2)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".mp4", "hevc"), (".ts", "hevc"), (".webm", "av1"), (".avi", "h264")],
)
def test_depth_and_mastering_data_are_kept(hdr10, tmp_path, caplog, suffix, codec):
    run_file(hdr10, output := tmp_path / f"out{suffix}", fake_dehazer())
    video = probe(output)["video"]
    assert [video[key] for key in ("codec_name", "pix_fmt", "color_transfer")] == [
        codec,
        "yuv420p10le",
        "smpte2084",
    ]
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000, 1000, 400]
    assert mastering(output) == pytest.approx(expected, abs=1e-4)
    assert "left out" not in caplog.text


def test_a_codec_that_loses_bits_or_mastering_data_says_so(hdr10, tmp_path, caplog):
    run_file(hdr10, tmp_path / "out.mkv", fake_dehazer(strength=0), encoding=EncoderSettings("vp9"))
    assert "the HDR mastering data and the last 2 of 10 bits; `--codec hevc`" in caplog.text
    assert psnr(shown(tmp_path / "out.mkv"), shown(hdr10)) > 36


def test_twelve_bits_and_full_chroma_are_named_as_reduced(tmp_path, caplog):
    source = record(tmp_path / "in.mkv", "-c:v ffv1 -pix_fmt yuv444p12le", frames=2)
    run_file(source, tmp_path / "out.mkv", fake_dehazer())
    assert probe(tmp_path / "out.mkv")["video"]["pix_fmt"] == "yuv420p10le"
    assert "the last 2 of 12 bits" in caplog.text
    assert "4:2:0" in caplog.text


@pytest.mark.parametrize(
    ("options", "mode"), [("-vf crop=95:63 -pix_fmt yuv444p10le", "guided"), ("-pix_fmt gbrp10le", "native")]
)
def test_odd_sizes_and_rgb_keep_ten_bits(tmp_path, options, mode):
    source, output = record(tmp_path / "in.mkv", f"-c:v ffv1 {options}", frames=2), tmp_path / "out.mkv"
    run_file(source, output, fake_dehazer(mode=mode), encoding=LOSSLESS)
    assert probe(output)["video"]["pix_fmt"].endswith("p10le")
    assert psnr(shown(output), lifted(shown(source))) > 40


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_the_network_sees_and_corrects_hdr_as_it_is_displayed(tmp_path, transfer):
    sdr = record(tmp_path / "sdr.mkv", "-vf hue=s=0.4,format=bgr0 -c:v ffv1", frames=1)  # pale, as fog is
    ffmpeg("-i", sdr, as_hdr(transfer), "-c:v ffv1", hdr := tmp_path / "hdr.mkv")
    seen = []
    for source in (sdr, hdr):
        run_file(
            source, source.with_stem(f"{source.stem}-out"), dehazer := fake_dehazer(harder), encoding=LOSSLESS
        )
        seen.append(255 * dehazer.corrector.backend.seen)
    assert psnr(*seen) > 45
    assert psnr(displayed(tmp_path / "hdr-out.mkv"), 255 * harder(shown(sdr) / 255)) > 40


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_a_lamp_is_neither_clipped_at_white_nor_made_brighter(tmp_path, transfer):
    source, output = tmp_path / "lamp.mkv", tmp_path / "out.mkv"
    hdr = record(tmp_path / "in.mkv", f"{as_hdr(transfer)} -c:v ffv1", frames=1)
    levels = {"lum": 900, "cb": 512, "cr": 512}
    lamp = ":".join(f"{plane}='if(lt(X,8)*lt(Y,8),{level},p(X,Y))'" for plane, level in levels.items())
    ffmpeg("-i", hdr, f"-vf geq={lamp} -c:v ffv1", source)
    run_file(source, output, fake_dehazer(harder), encoding=LOSSLESS)
    assert luma(source)[0] == 900
    assert 890 < luma(output)[0] <= luma(output).max() <= 900


def test_hdr_between_black_bars_is_corrected_and_the_bars_stay(tmp_path):
    source, output = tmp_path / "bars.mkv", tmp_path / "out.mkv"
    sdr = record(tmp_path / "sdr.mkv", "-vf hue=s=0.4,format=bgr0,pad=128:64:16 -c:v ffv1", frames=1)
    ffmpeg("-i", sdr, as_hdr("arib-std-b67"), "-c:v ffv1", source)
    run_file(source, output, fake_dehazer(lambda rgb: 0.8 * rgb + 0.1), encoding=LOSSLESS)
    assert luma(output).reshape(64, 128)[:, :14].max() == 64
    assert psnr(displayed(output)[:, :, 20:108], 0.8 * shown(sdr)[:, :, 20:108] + 25.5) > 40


def test_shadows_count_as_clear_air_though_pq_raises_them(tmp_path):
    def without_veil(rgb):
        return (rgb - rgb.min()) / (1 - rgb.min())

    shadow = "-vf drawbox=0:0:32:32:0x303030:fill,format=bgr0 -c:v ffv1"
    source, output = tmp_path / "hdr.mkv", tmp_path / "out.mkv"
    ffmpeg("-i", record(tmp_path / "sdr.mkv", shadow, frames=1), as_hdr("smpte2084"), "-c:v ffv1", source)
    run_file(source, output, fake_dehazer(without_veil, clear_below=0.28), encoding=LOSSLESS)
    assert np.array_equal(luma(output), luma(source))


def test_the_browser_view_shows_hdr_as_it_is_displayed(hdr10, tmp_path):
    job = file_job(hdr10, tmp_path / "out.mkv", encoding=LOSSLESS)
    dehaze_file(job, status := status_of(job, fake_dehazer()), threading.Event())
    pair = cv2.imdecode(np.frombuffer(Snapshots(status).latest(full=False).jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert psnr(pair[:, :96], displayed(hdr10)[-1]) > 30
