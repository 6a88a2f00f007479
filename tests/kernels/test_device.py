from contextlib import closing

import numpy as np

from unhaze.kernels.device import Device


def test_sizes_that_keep_changing_do_not_fill_the_gpu(cuda_double, monkeypatch):
    monkeypatch.setattr("unhaze.kernels.device.MAX_IDLE_BYTES", 100_000)
    with closing(Device()) as device:
        for size in range(30_000, 45_000, 300):
            device.allocate(size)
        assert sum(map(len, cuda_double.memory.values())) < 200_000
    assert cuda_double.holds_nothing


def test_memory_is_lent_again_only_once_its_queued_work_is_done(cuda_double):
    with closing(Device()) as device:
        target = device.allocate(8)
        with device.stream() as stream:
            source = device.allocate_pinned(8)
            source.view()[:], address = 7, source.address
            stream.copy(target, source)
            del source
            other = device.allocate_pinned(8)
            other.view()[:] = 0
        np.testing.assert_array_equal(cuda_double.memory[target.address][:8], 7)
        assert device.allocate_pinned(8).address == address
