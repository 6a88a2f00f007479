"""What the broker is to hold: each camera's state, and what Home Assistant needs to find it."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any, get_args

from unhaze.runtime.alarm.receiver import Report
from unhaze.runtime.config.alarm import MqttJob
from unhaze.runtime.status.statistics import FogState

# Home Assistant shows this as unknown. An empty message would leave the last value standing.
NO_VALUE = "None"
_ALARM = {"clear": "OFF", "haze": "OFF", "dirty": "OFF", "fog": "ON", "dense": "ON"}
_DISTANCE = {"device_class": "distance", "unit_of_measurement": "m", "state_class": "measurement"}
_ENTITIES: dict[str, tuple[str, dict[str, Any]]] = {
    "fog": (
        "sensor",
        {"name": "Fog", "device_class": "enum", "options": get_args(FogState), "icon": "mdi:weather-fog"},
    ),
    "alarm": ("binary_sensor", {"name": "Fog alarm", "device_class": "safety"}),
    "haze": ("sensor", {"name": "Haze", "unit_of_measurement": "%", "state_class": "measurement"}),
    "visibility_min": ("sensor", {"name": "Visibility at least", **_DISTANCE}),
    "visibility_max": ("sensor", {"name": "Visibility under", **_DISTANCE}),
}


def topic_name(name: str) -> str:
    """One level of a topic. It depends on no other camera, so adding one never moves another's."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    if plain == name:
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{plain.strip('_') or 'camera'}-{digest}"


class Topics:
    def __init__(self, job: MqttJob) -> None:
        self._root, self._discovery = job.topic, job.discovery
        self.node = topic_name(job.topic)
        self.status = f"{job.topic}/status"
        self.birth = job.discovery and f"{job.discovery}/status"
        # These find the cameras of earlier runs.
        self.filters = [f"{job.topic}/+/fog"]
        if job.discovery:
            self.filters.append(f"{job.discovery}/+/{self.node}/+/config")

    def messages(self, report: Report) -> dict[str, str]:
        """One camera's payloads by topic, in the order to send them."""
        level = topic_name(report.camera)
        values = {
            "fog": report.fog,
            "alarm": _ALARM.get(report.fog, NO_VALUE),
            "haze": NO_VALUE if report.haze is None else str(round(100 * report.haze)),
            "method": report.method,
            "availability": "offline" if report.fog in ("offline", "disabled") else "online",
        }
        for bound in ("min", "max") if report.has_landmarks else ():
            metres = report.visibility and getattr(report.visibility, bound)
            values[f"visibility_{bound}"] = NO_VALUE if metres is None else str(metres)
        messages = self._announcements(report.camera, level, values) if self._discovery else {}
        return messages | {f"{self._root}/{level}/{leaf}": value for leaf, value in values.items()}

    def ours(self, topic: str, payload: bytes) -> list[str]:
        """The topics of ours that a match of `filters` shows. Other programs may publish under our root."""
        if topic.endswith("/config"):
            return [topic]
        is_state = payload.decode(errors="replace") in get_args(FogState)
        leaves = *_ENTITIES, "method", "availability"
        return [topic.removesuffix("fog") + leaf for leaf in leaves if is_state]

    def _announcements(self, camera: str, level: str, leaves: Iterable[str]) -> dict[str, str]:
        base, identifier, messages = f"{self._root}/{level}", f"unhaze.{self.node}.{level}", {}
        name = camera.encode(errors="replace").decode()
        for leaf in filter(_ENTITIES.__contains__, leaves):
            component, entity = _ENTITIES[leaf]
            # The state stays available in an outage, since it is what tells of one.
            needs = [self.status] if leaf == "fog" else [self.status, f"{base}/availability"]
            config = entity | {
                "unique_id": f"{identifier}.{leaf}",
                "state_topic": f"{base}/{leaf}",
                "availability": [{"topic": topic} for topic in needs],
                "availability_mode": "all",
                "device": {"identifiers": [identifier], "name": name, "manufacturer": "unhaze"},
                "origin": {"name": "unhaze"},
            }
            messages[f"{self._discovery}/{component}/{self.node}/{level}_{leaf}/config"] = json.dumps(config)
        return messages
