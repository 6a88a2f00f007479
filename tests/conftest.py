import ctypes
import os
import signal
import sys
import uuid
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from unhaze.cli import main

pytest_plugins = ["tests.doubles.fixtures"]

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and the tests' own programs would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


def forbid_skip(report, node):
    """CI installs everything that can be installed, so there any other skip hides a test."""
    excused = node.get_closest_marker("gpu") or node.get_closest_marker("external")
    if os.environ.get("CI") and report.skipped and not excused:
        report.outcome = "failed"
        report.longrepr = f"skipped, though CI could have run it: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # The log may name a file that is not in UTF-8, which pytest-xdist cannot send.
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    return forbid_skip(report, item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return forbid_skip((yield), collector)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["UNHAZE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """What one test sets on the page must reach neither the next nor the user's own runs."""
    folder = tmp_path_factory.getbasetemp() / f"state-{uuid.uuid4().hex}"
    monkeypatch.setenv("STATE_DIRECTORY", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_idle_models():
    """`dehaze_images` would hand one test's fake network to the next."""
    yield
    if models := sys.modules.get("unhaze.runtime.api.models"):
        models.close_idle()


@pytest.fixture(scope="session")
def shared():
    """The folder of conformance vectors and test data that lies beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """Assert the contract for bad input: status 2, and a last line that holds each phrase."""
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in self.err.splitlines()[-1]


@pytest.fixture
def cli(capfd):
    """Run the command line in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return run
