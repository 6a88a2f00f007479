"""The shipped unit and example config, and the soak benchmark's verdict."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from benchmarks.soak import Sample, growth
from tests.runtime.live.checks import need
from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import Device, File, Http, Rtsp, Served
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import Settings, load_settings

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "deploy"


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "unhaze.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/unhaze/bin/unhaze", sys.executable))

    done = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)

    assert done.returncode == 0
    assert unit.name not in done.stderr


def test_every_cache_is_in_the_folder_that_the_service_may_write():
    lines = [line.partition("=") for line in (DEPLOY / "unhaze.service").read_text().splitlines()]
    (folder,) = (Path("/var/cache", value) for key, _, value in lines if key == "CacheDirectory")
    variables = dict(
        word.split("=") for key, _, value in lines if key == "Environment" for word in value.split()
    )
    for name in ("UNHAZE_CACHE", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"):
        assert Path(variables[name]).is_relative_to(folder)


def test_the_example_config_works_with_the_example_secrets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recordings").mkdir()
    for assignment in shlex.split((DEPLOY / "secrets.env").read_text(), comments=True):
        monkeypatch.setenv(*assignment.split("="))

    plan = make_plan(load_settings(DEPLOY / "cameras.yaml"))

    assert [type(job.source) for job in plan.jobs] == [Rtsp, Http, Device]
    assert plan.preview.is_loopback


def test_compose_publishes_the_ports_of_its_command_and_only_under_a_login(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = YAML().load(DEPLOY / "compose.yaml")["services"]["unhaze"]
    for assignment in shlex.split((DEPLOY / service["env_file"]).read_text(), comments=True):
        monkeypatch.setenv(*assignment.split("="))
    words = service["command"].split()[1:]
    flags = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
    config = DEPLOY / Path(flags.pop("config")).name

    with pytest.raises(InputError, match="other machines could reach it"):
        make_plan(load_settings(config, **flags))
    monkeypatch.setenv("UNHAZE_SERVE_LOGIN", "nvr:long-enough")
    monkeypatch.setenv("UNHAZE_PREVIEW_TOKEN", "0123456789abcdef" * 2)
    plan = make_plan(load_settings(config, **flags))

    assert {int(port.rpartition(":")[2]) for port in service["ports"]} == {plan.serve.port, plan.preview.port}
    assert all(list(map(type, job.outputs)) == [File, Served] for job in plan.jobs)


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs" / "cameras.md").read_text()
    assert [key for key in Settings.model_fields if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("leaking", [None, "memory_mb", "threads", "descriptors"])
def test_the_soak_tells_a_slow_leak_from_warm_up_and_noise(leaking):
    samples = []
    for index in range(200):
        levels = {"memory_mb": 300 + min(index, 40) + index % 3, "threads": 20 + index % 2, "descriptors": 25}
        if leaking:
            levels[leaking] += index // 10
        samples.append(Sample(index, **levels, usual_sizes=True))

    assert [name for name, judged in growth(samples).items() if not judged["flat"]] == [leaking] * bool(
        leaking
    )


@pytest.mark.parametrize(("smaller", "leaked"), [(60, 0), (180, 1)])
def test_a_smaller_picture_neither_fakes_a_leak_of_threads_nor_hides_one(smaller, leaked):
    samples = [Sample(index, 300, 20 + leaked * (index > 120), 25, True) for index in range(200)]
    samples[smaller] = samples[smaller]._replace(threads=16, usual_sizes=False)

    assert growth(samples)["threads"] == {
        "early": 20,
        "late": 20 + leaked,
        "allowed_growth": 0,
        "flat": not leaked,
    }
