"""A model from call to call, and from process to process."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch

import unhaze
from tests.runtime.fakes import FakeBackend, lift, scene
from unhaze.base.catalog import DEFAULT, SHIPPED
from unhaze.media.demo import demo_frames
from unhaze.picture.frames.frame import to_bgr
from unhaze.runtime.api.models import MOST_IDLE
from unhaze.runtime.dehaze import factory

FORKS = """
import gc, os, signal, sys
import cv2, numpy as np, unhaze
from unhaze.runtime.backends import onnx_runtime

cv2.getNumberOfCPUs, onnx_runtime.FEW_CELLS = lambda: 3, 0  # so that ONNX Runtime has threads on any machine
frame = np.load(sys.argv[1])
used, closed, dropped = (unhaze.Dehazer() for _ in range(3))
right = closed(frame)
dropped(frame), unhaze.dehaze_images(frame)
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
else:
    signal.alarm(60)
closed.close()
del dropped
gc.collect()
assert np.array_equal(used(frame), right) and np.array_equal(unhaze.dehaze_images(frame), right)
print("parent" if child else "child")
"""


class Dehazed(torch.utils.data.Dataset):
    def __init__(self, pictures):
        self.pictures, self.dehaze = pictures, unhaze.Dehazer()

    def __getitem__(self, index):
        self.dehaze.reset()
        return self.dehaze(self.pictures[index])


@pytest.fixture(scope="module")
def hazy():
    return [to_bgr(frame) for frame in demo_frames([0, 1, 2])]


def record_openings(monkeypatch, network=lift):
    opened = []

    def open_backend(*_, **__):
        opened.append(backend := FakeBackend(network))
        return backend

    monkeypatch.setattr(factory, "open_backend", open_backend)
    return opened


@pytest.mark.parametrize("kind", [np.array, lambda bgr: torch.tensor(bgr) / 255])
def test_a_pickled_dehazer_goes_on_from_the_same_frame(monkeypatch, tmp_path, hazy, kind):
    shutil.copy(SHIPPED / "fourier-rwkv-small.onnx", tmp_path / "own.onnx")
    monkeypatch.chdir(tmp_path)
    with unhaze.Dehazer("own.onnx", strength=0.8, regions=[[(0, 0), (1, 0), (1, 0.2)]]) as dehaze:
        dehaze(kind(hazy[0] // 10 * 9))
        monkeypatch.chdir(tmp_path.parent)
        with pickle.loads(pickle.dumps(dehaze)) as copy:
            assert copy.haze == dehaze.haze > 0
            assert np.array_equal(copy(kind(hazy[1])), dehaze(kind(hazy[1])))
        dehaze(kind(hazy[2]))
    with pytest.raises(unhaze.UnhazeError, match="closed"):
        pickle.loads(pickle.dumps(dehaze))(hazy[0])


def test_a_forked_child_may_use_close_or_drop_a_dehazer(tmp_path, hazy):
    np.save(tmp_path / "frame.npy", hazy[0])
    done = subprocess.run(
        [sys.executable, "-c", FORKS, tmp_path / "frame.npy"], capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == ["child", "parent"], done.stderr


def test_a_data_loaders_worker_goes_on_with_a_dehazer_that_was_used(hazy):
    data = Dehazed(hazy)
    with data.dehaze:
        right = np.stack([data[0], data[1]])
        (batch,) = torch.utils.data.DataLoader(
            data, 2, sampler=[0, 1], num_workers=1, timeout=60, multiprocessing_context="fork"
        )
    assert np.array_equal(batch, right)


def test_stills_share_a_model_until_its_file_changes(tmp_path, hazy):
    for preset in (DEFAULT, "fourier-rwkv-small"):
        shutil.copy(SHIPPED / f"{preset}.onnx", tmp_path / "own.onnx")
        right = unhaze.dehaze_images(hazy[0], preset)
        assert np.array_equal(unhaze.dehaze_images(hazy[0], tmp_path / "own.onnx"), right)


def test_only_the_latest_models_stay_open(monkeypatch, tmp_path):
    opened = record_openings(monkeypatch)
    for number in range(MOST_IDLE + 1):
        (path := tmp_path / f"{number}.onnx").write_text("graph")
        for strength in (0.5, 1):
            unhaze.dehaze_images(scene(), path, strength=strength)
    assert [backend.closed for backend in opened] == [True] + [False] * MOST_IDLE


def test_two_threads_never_share_a_model_and_a_failure_closes_it(monkeypatch):
    together = Barrier(2, timeout=30)
    opened = record_openings(monkeypatch, lambda rgb: rgb + 0 * together.wait())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(unhaze.dehaze_images, [scene()] * 4))
    assert [backend.batches for backend in opened] == [[1, 1]] * 2
    together.abort()
    with pytest.raises(RuntimeError):
        unhaze.dehaze_images(scene())
    assert sorted(backend.closed for backend in opened) == [False, True]
