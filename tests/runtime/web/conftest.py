import pytest

from benchmarks.rig.servers import HOST
from tests.runtime.fakes import FakeBackend, stretch
from tests.runtime.live.checks import wait_for_frames
from tests.runtime.web.names import MARKUP
from unhaze.runtime.config.urls import Address
from unhaze.runtime.web.server import PreviewServer


@pytest.fixture
def statuses(watch, clip):
    statuses = watch(
        FakeBackend(stretch), {"source": str(clip()), "name": MARKUP}, {"source": str(clip()), "name": "yard"}
    )
    for status in statuses:
        wait_for_frames(status)
    return statuses


@pytest.fixture
def serve(stack, statuses):
    return lambda token=None: stack.enter_context(PreviewServer(statuses, Address(HOST, 0), token)).url
