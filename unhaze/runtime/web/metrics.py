"""Prometheus metrics, read from each stream's status when they are scraped."""

import math
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from unhaze.runtime.status.fog import Grounds
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.statistics import BUCKETS_PER_OCTAVE, LATENCY_BOUNDS, FogState

_COUNTERS = {
    "frames_in": "Frames that the source delivered",
    "frames_out": "Frames that left the pipeline",
    "frames_dropped": "Frames skipped in order to stay live",
    "frames_passed_through": "Frames left as they were because the network returned NaN",
    "estimates": "Runs of the network",
    "reconnects": "Returns of the camera after an outage",
    "damaged_packets": "Packets that could not be decoded",
}


def make_registry(statuses: Registry) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Streams(statuses))
    ProcessCollector(registry=registry)
    return registry


class _Streams(Collector):
    def __init__(self, statuses: Registry) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        statuses = list(self._statuses)
        reports = [status.report() for status in statuses]
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"unhaze_{name}", meaning, labels=["camera"])
            for report in reports:
                counter.add_metric([report.name], getattr(report, name))
            yield counter

        camera, output = ["camera"], ["camera", "output"]
        up = GaugeMetricFamily("unhaze_camera_up", "1 while the camera delivers frames", labels=camera)
        haze = GaugeMetricFamily("unhaze_haze", "The fog reading, from 0 to 1", labels=camera)
        fog = GaugeMetricFamily("unhaze_fog_state", "1 for the present state", labels=["camera", "state"])
        writing = GaugeMetricFamily("unhaze_output_up", "1 while the output takes frames", labels=output)
        lost = CounterMetricFamily("unhaze_output_frames_dropped", "Frames the output missed", labels=output)
        latency = HistogramMetricFamily("unhaze_latency_seconds", "From decoder to encoder", labels=camera)
        for report, status in zip(reports, statuses, strict=True):
            up.add_metric([report.name], status.has_frames)
            if (reading := status.reading) is not None:
                haze.add_metric([report.name], reading)
            for state in get_args(FogState) if report.fog else ():
                fog.add_metric([report.name, state], state == report.fog)
            for index, written in enumerate(report.outputs):
                writing.add_metric([report.name, str(index)], written.state == "writing")
                lost.add_metric([report.name, str(index)], written.frames_dropped)
            cumulative, total = status.meter.histogram()
            octaves = range(0, len(LATENCY_BOUNDS) - 1, BUCKETS_PER_OCTAVE)
            buckets = [(f"{LATENCY_BOUNDS[index]:g}", cumulative[index]) for index in octaves]
            latency.add_metric([report.name], [*buckets, ("+Inf", cumulative[-1])], total)
        yield from (up, haze, fog, writing, lost, latency)
        yield from _grounds(
            {r.name: record.grounds for r, s in zip(reports, statuses, strict=True) if (record := s.fog)}
        )


def _grounds(cameras: dict[str, Grounds]) -> Iterator[Metric]:
    learnt = GaugeMetricFamily(
        "unhaze_fog_view_learnt",
        "1 while the reading is from the learnt view, not the network",
        labels=["camera"],
    )
    visibility = GaugeMetricFamily(
        "unhaze_visibility_metres",
        "The farthest landmark seen, and the next lost",
        labels=["camera", "bound"],
    )
    for name, grounds in cameras.items():
        learnt.add_metric([name], grounds.method == "learnt view")
        if metres := grounds.visibility:
            visibility.add_metric([name, "min"], metres.min)
            visibility.add_metric([name, "max"], metres.max or math.inf)
    yield from (learnt, visibility)
