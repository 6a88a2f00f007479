"""Which CUDA contexts the real FFmpeg asks for, of a stand-in driver that has no codecs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import av
import pytest

from tests.runtime.live.checks import need
from tests.runtime.player import record

SCRIPT = """
import sys, av
av.__version__ = sys.argv[2]
from unhaze.runtime.files.video import check_file
from pathlib import Path
from tests.runtime.jobs import file_job
for _ in range(3):
    check_file(file_job(sys.argv[1], Path("out.mp4")))
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """A libcuda whose every function prints its name and succeeds."""
    folder = tmp_path_factory.mktemp("driver")
    maps = Path("/proc/self/maps").read_text()
    (library,) = set(re.findall(r"\S*av\.libs/libavutil\S*", maps))
    names = {name.decode() for name in re.findall(rb"\bcu[A-Z]\w+", Path(library).read_bytes())}
    source = "#include <stdio.h>\n" + "".join(
        f'int {name}() {{ puts("{name}"); return 0; }}\n' for name in names
    )
    command = [need("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder


def calls(driver, tmp_path, version):
    """Those made in opening a decoder and an encoder three times, as three cameras would."""
    command = [sys.executable, "-c", SCRIPT, record(tmp_path / "in.mp4", frames=2), version]
    environment = os.environ | {"LD_LIBRARY_PATH": str(driver), "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.split()


def test_every_decoder_and_encoder_shares_the_primary_context(driver, tmp_path):
    made = calls(driver, tmp_path, av.__version__)
    assert not [name for name in made if name.startswith("cuCtxCreate")]
    shares = int(av.__version__.partition(".")[0]) >= 18
    assert made.count("cuDevicePrimaryCtxRetain") == (1 + 3 * 2) * shares


def test_a_pyav_that_strips_hardware_frames_decodes_in_software(driver, tmp_path):
    assert not [name for name in calls(driver, tmp_path, "17.1.0") if "Ctx" in name]
