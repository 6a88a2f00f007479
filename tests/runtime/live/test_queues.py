"""What waits, and what is dropped, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from unhaze.runtime.live import queues


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(queues, "time", clock)
    return clock


def drained(queue):
    queue.close()
    return "".join(item for _, item in iter(queue.get, None))


@pytest.mark.parametrize(
    ("events", "kept"),
    [
        ("abCd", "Cd"),  # nothing can start before a keyframe
        ("AbCd", "AbCd"),
        ("Ab.c", "Abc"),
        ("Ab.Cd", "Cd"),
        ("Ab...cdEf", "Ef"),
        ("Ab!Cd.eFg", "Fg"),
    ],
)
def test_packets_are_skipped_only_up_to_a_keyframe(clock, events, kept):
    """A capital is a keyframe, a dot is a second, and ! is an output that fails for half of one."""
    dropped = []
    queue = queues.KeyframeQueue(dropped.append, skip_age=0.25, max_age=2)
    for event in events:
        if event == ".":
            clock.now += 1
        elif event == "!":
            queue.skip(0.5)
        else:
            queue.put(event, keyframe=event.isupper())
    assert drained(queue) == kept
    assert sum(dropped) == sum(map(str.isalpha, events)) - len(kept)


def test_a_late_packet_does_not_cost_those_that_were_queued_before_the_end(clock):
    queue = queues.KeyframeQueue(lambda _: None, skip_age=1, max_age=1)
    queue.put("A", keyframe=True)
    queue.close()
    queue.put("b", keyframe=False)
    assert drained(queue) == "A"


@pytest.mark.parametrize(("wait", "kept"), [(0, "cdef"), (1, "f")])
def test_a_burst_of_frames_is_kept_but_stale_ones_are_not(clock, wait, kept):
    queue = queues.FrameQueue(lambda _: None)
    for frame in "abcdef":
        queue.put(frame)
    clock.now += wait
    assert drained(queue) == kept
