"""Keeps a broker's retained topics equal to the cameras' states.

Nothing is queued. Each connection starts by sending everything, and then sends what differs.
"""

import time
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from unhaze.runtime.alarm.receiver import Receiver, Report
from unhaze.runtime.alarm.topics import Topics
from unhaze.runtime.config.alarm import MqttJob
from unhaze.runtime.io.tls import client_context

KEEPALIVE_SECONDS = 15
RETRY_SECONDS = 2.0
REFUSED_RETRY_SECONDS = 30.0
TURN_SECONDS = 0.1
# Home Assistant stores every value, so a reading alone is sent no more often than this.
READING_SECONDS = 10.0
# Topics from earlier runs are cleared once a connection is this old. Another unhaze with the same topic would
# have taken the connection over by then, so its cameras are not mistaken for removed ones.
SWEEP_SECONDS = 5.0


class Mqtt(Receiver):
    def __init__(self, job: MqttJob) -> None:
        super().__init__("MQTT", job.endpoint)
        self._topics = Topics(job)
        self._reports: dict[str, Report] = {}
        self._readings_due = 0.0

    def tell(self, reports: list[Report]) -> None:
        now = time.monotonic()
        sent = self._reports if now < self._readings_due else {}
        if not sent:
            self._readings_due = now + READING_SECONDS
        self._reports = {
            new.camera: old if (old := sent.get(new.camera)) and _is_alike(old, new) else new
            for new in reports
        }

    def _run(self) -> None:
        while not self._stopped.is_set():
            connection = _Connection(self._topics)
            try:
                problem = self._serve(connection)
            except (OSError, ValueError) as error:
                problem = self._explain(error)
            if sock := connection.client.socket():
                sock.close()
            self._note(f"{problem} (retrying)")
            self._stopped.wait(REFUSED_RETRY_SECONDS if connection.refusal else RETRY_SECONDS)

    def _serve(self, connection: "_Connection") -> str:
        """Returns why the connection ended."""
        client, url = connection.client, urlsplit(self._endpoint.label)
        if login := self._login():
            client.username_pw_set(login[0].decode(), login[1] or None)  # type: ignore[arg-type]
        if secure := url.scheme == "mqtts":
            client.tls_set_context(client_context(self._endpoint))
        client.connect(str(url.hostname), url.port or (8883 if secure else 1883), KEEPALIVE_SECONDS)
        while client.loop(TURN_SECONDS) == MQTTErrorCode.MQTT_ERR_SUCCESS:
            if self._stopped.is_set():
                connection.leave(list(map(_as_offline, self._reports.values())))
            # What a slow broker has not yet read is not added to.
            elif client.is_connected() and not client.want_write():
                connection.send(list(self._reports.values()), "online")
                if connection.is_settled:
                    self._note(None)
        if connection.refusal in ("Bad user name or password", "Not authorized"):
            return self._endpoint.login_advice
        if connection.refusal:
            return f"it refused the connection: {connection.refusal}"
        if connection.since is None:
            return "it gave no usable answer; check the port, and whether it needs mqtts://"
        if connection.is_settled:
            return "the connection was lost"
        return "it closed the connection at once; if another unhaze uses it, give each its own `topic`"


class _Connection:
    def __init__(self, topics: Topics) -> None:
        # With the same identifier, a new connection replaces a dead one, whose will then cannot come late.
        self.client = Client(CallbackAPIVersion.VERSION2, f"unhaze-{topics.node}", reconnect_on_failure=False)
        self.client.will_set(topics.status, "offline", qos=1, retain=True)
        self.client.on_connect = lambda _client, _data, _flags, reason, _properties: self._connected(reason)
        self.client.on_message = lambda _client, _data, message: self._received(message)
        self.refusal: str | None = None
        self.since: float | None = None
        self._topics = topics
        self._sent: dict[str, str | None] = {}  # None: to be sent again
        self._found: set[str] = set()  # retained before this connection
        self._last: tuple[object, ...] = ()  # what `_sent` was made from

    @property
    def is_settled(self) -> bool:
        return self.since is not None and time.monotonic() - self.since > SWEEP_SECONDS

    def send(self, reports: list[Report], status: str) -> None:
        sweep = bool(self._found) and self.is_settled
        if self._last == (reports, status) and not sweep:
            return
        wanted = {topic: text for report in reports for topic, text in self._topics.messages(report).items()}
        wanted[self._topics.status] = status  # last, so that no old state is shown as current
        if sweep:
            self._sent, self._found = dict.fromkeys(self._found) | self._sent, set()
        # Entities go before their values, or Home Assistant complains of an empty one.
        gone = sorted(self._sent.keys() - wanted.keys(), key=lambda topic: not topic.endswith("/config"))
        for topic, text in (dict.fromkeys(gone, "") | wanted).items():
            if self._sent.get(topic) != text:
                self.client.publish(topic, text, retain=True)
        self._sent, self._last = dict(wanted), (reports, status)

    def leave(self, reports: list[Report]) -> None:
        """A socket that closes with unread data loses what it has yet to send, so wait for a receipt."""
        self.send(reports, "offline")
        last = self.client.publish(self._topics.status, "offline", qos=1, retain=True)
        while not (last.rc or last.is_published() or self.client.loop(TURN_SECONDS)):
            pass
        self.client.disconnect()

    def _connected(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            self.refusal = str(reason)
            return
        self.since = time.monotonic()
        for topic in filter(None, [self._topics.birth, *self._topics.filters]):
            self.client.subscribe(topic)

    def _received(self, message: MQTTMessage) -> None:
        if message.topic != self._topics.birth:
            if message.retain:
                self._found.update(self._topics.ours(message.topic, bytes(message.payload)))
        elif message.payload == b"online":
            self._sent, self._last = dict.fromkeys(self._sent), ()


def _as_offline(report: Report) -> Report:
    return report._replace(fog="offline", haze=None, visibility=None)


def _is_alike(old: Report, new: Report) -> bool:
    is_same = old._replace(previous=new.previous, haze=new.haze) == new
    return is_same and (old.haze is None) == (new.haze is None)
