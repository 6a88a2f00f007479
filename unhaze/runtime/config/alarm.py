"""The fog alarm's settings: when a camera's state changes, and who is told."""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from unhaze.base.documents import Section
from unhaze.base.errors import InputError
from unhaze.runtime.config.durations import parse_duration
from unhaze.runtime.config.endpoints import Endpoint, parse_receiver, trust_from

_HOME_ASSISTANT = "homeassistant"


def _check_topic(topic: str) -> str:
    if not re.fullmatch(r"[\w .-]+(/[\w .-]+)*", topic := topic.strip("/ ")):
        raise ValueError("write letters, digits, _ and -, with / between levels, such as unhaze/north")
    return topic


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    if not all(
        re.fullmatch(r"[A-Za-z0-9_-]+", name) and text.isprintable() for name, text in headers.items()
    ):
        raise ValueError("write each as `Name: value`, on one line")
    return headers


def _as_prefix(value: Any) -> Any:
    """Whatever says yes or no to another key does so here."""
    try:
        return _HOME_ASSISTANT if TypeAdapter(bool).validate_python(value) else None
    except ValueError:
        return value


def _as_seconds(value: Any) -> Any:
    return parse_duration(value, least=0) if isinstance(value, str) and value[-1:].isalpha() else value


def _as_alarm(value: Any) -> Any:
    """True or false may stand for the whole mapping, and one whose keys are all commented out is None."""
    if value is None:
        return {}
    if isinstance(value, (str, bool)):
        return {"enabled": value}
    return {"enabled": True, **value} if isinstance(value, dict) else value


Share = Annotated[float, Field(gt=0, le=1)]
Topic = Annotated[str, Field(max_length=200), AfterValidator(_check_topic)]
AS_ALARM = BeforeValidator(_as_alarm)
AS_RECEIVER = BeforeValidator(lambda value: {"url": value} if isinstance(value, str) else value)


class AlarmSettings(Section):
    """docs/alarms.md says where the defaults come from."""

    enabled: bool = True
    haze: Share = 0.15
    fog: Share = 0.3
    dense: Share = 0.5
    hysteresis: float = Field(default=0.04, ge=0)
    hold: Annotated[float, BeforeValidator(_as_seconds)] = Field(default=30, ge=0, le=86_400)
    dark: float = Field(default=0.25, ge=0, lt=1)
    monochrome: bool = False

    def over(self, shared: "AlarmSettings", name: str) -> "AlarmSettings":
        """A camera's own keys, and `shared` for the rest."""
        own = shared.model_copy(update=self.model_dump(exclude_unset=True))
        if not own.hysteresis < own.haze < own.fog < own.dense:
            raise InputError(
                f"{name}: alarm: hysteresis, haze, fog and dense must rise in that order, but are "
                f"{own.hysteresis:g}, {own.haze:g}, {own.fog:g} and {own.dense:g}; set the others too"
            )
        return own


class ReceiverSettings(Section):
    url: str = Field(repr=False)
    trust: str | None = None

    def endpoint(self, scheme: str, key: str) -> Endpoint:
        trust = trust_from(self.trust, f"`trust:` under `{key}:`")
        return replace(parse_receiver(self.url, scheme, key), trust=trust)


class WebhookSettings(ReceiverSettings):
    headers: Annotated[dict[str, str], AfterValidator(_check_headers)] = Field(default={}, repr=False)


class MqttSettings(ReceiverSettings):
    topic: Topic = "unhaze"
    discovery: Annotated[Topic | None, BeforeValidator(_as_prefix)] = _HOME_ASSISTANT


@dataclass(frozen=True)
class WebhookJob:
    endpoint: Endpoint
    headers: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class MqttJob:
    endpoint: Endpoint
    topic: str
    discovery: str | None  # Home Assistant's prefix


@dataclass(frozen=True)
class AlarmPlan:
    """It is apart from the cameras' jobs, so that a change to it restarts no camera."""

    cameras: dict[str, AlarmSettings] = field(default_factory=dict)  # by name: those that have an alarm
    webhook: WebhookJob | None = None
    mqtt: MqttJob | None = None


def plan_alarm(
    cameras: dict[str, AlarmSettings], webhook: WebhookSettings | None, mqtt: MqttSettings | None
) -> AlarmPlan:
    if (webhook or mqtt) and not cameras:
        key = "mqtt" if mqtt else "webhook"
        raise InputError.about("{key}: only cameras have a fog alarm; add {--loop} to a file", key=key)
    hook = WebhookJob(webhook.endpoint("http", "webhook"), webhook.headers) if webhook else None
    broker = MqttJob(mqtt.endpoint("mqtt", "mqtt"), mqtt.topic, mqtt.discovery) if mqtt else None
    if broker and any(part.strip("/") for part in urlsplit(broker.endpoint.target)[2:]):
        raise InputError(f"{broker.endpoint}: a broker's URL has no path; set `topic` under `mqtt` instead")
    if broker and broker.topic == broker.discovery:
        raise InputError(
            "mqtt: `topic` is Home Assistant's own prefix, whose status it would replace; choose another"
        )
    return AlarmPlan({name: own for name, own in cameras.items() if own.enabled}, hook, broker)
