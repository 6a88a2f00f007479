"""`unhaze gstreamer`. tests/install runs the manual's lines with it, from an installed wheel."""

import shlex
import sys

import pytest

from tests.runtime.live.checks import need
from unhaze.gstreamer import environment


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    need("gst-inspect-1.0")
    monkeypatch.setenv("UNHAZE_CACHE", str(tmp_path / "it's $mine"))
    return tmp_path / "it's $mine"


def test_it_keeps_the_users_paths_and_adds_its_own_once(cli, own_cache, monkeypatch):
    monkeypatch.setenv("GST_PLUGIN_PATH_1_0", "/opt/plugins")
    status, printed, error = cli("gstreamer")
    if status and "runs Python" in error:
        pytest.skip(error)
    variables = dict(shlex.split(line)[1].split("=", 1) for line in printed.splitlines())
    ours, theirs = variables["GST_PLUGIN_PATH_1_0"].split(":")
    assert (ours.startswith(str(own_cache)), theirs) == (True, "/opt/plugins")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cli("gstreamer").out == printed


def test_what_is_missing_is_named_with_its_package(cli, own_cache, monkeypatch):
    monkeypatch.setattr(environment, "SYSTEM_PYTHON", "/bin/false")
    cli("gstreamer").refused("Python loader", "gstreamer1.0-python3-plugin-loader")
    monkeypatch.setenv("PATH", "")
    cli("gstreamer").refused("gst-inspect-1.0", "gstreamer1.0-tools")


def test_another_python_than_gstreamers_is_refused(cli, own_cache, monkeypatch, tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\necho 3.9 /usr/lib/gi")
    python.chmod(0o755)
    monkeypatch.setattr(environment, "SYSTEM_PYTHON", str(python))
    cli("gstreamer").refused("runs Python 3.9", f"installed for 3.{sys.version_info.minor}", "-m venv")
