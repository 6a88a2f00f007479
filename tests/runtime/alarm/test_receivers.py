"""The webhook against a small server, and MQTT against Mosquitto."""

import base64
import json
import re
import socket
import ssl

import pytest
import trustme

from benchmarks.rig.broker import Listener
from benchmarks.rig.servers import HOST, PASSWORD, USER, wait_until
from unhaze.runtime.alarm import mqtt, webhook
from unhaze.runtime.alarm.receiver import Report
from unhaze.runtime.alarm.topics import topic_name
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.status.fog import Visibility


@pytest.fixture
def connect(stack):
    def connect(*reports, **settings):
        plan = make_plan(load_settings(cameras=["demo"], loop=True, **settings)).alarm
        receiver = mqtt.Mqtt(plan.mqtt) if plan.mqtt else webhook.Webhook(plan.webhook)
        receiver.tell(list(reports))
        receiver.thread.start()
        stack.callback(receiver.stop)
        return receiver

    return connect


@pytest.fixture
def listen(stack, broker):
    return lambda: stack.enter_context(Listener(broker))


@pytest.fixture
def logged(caplog):
    return lambda text: wait_until(lambda: text in caplog.text, f"the log to say {text!r}")


def gate(fog, haze=None):
    return Report("gate", fog, "unknown", haze)


def test_the_webhook_gets_each_change_once_and_in_order_after_failures(connect, hook, caplog):
    hook.answers = [503, 404]
    url = hook.url.replace("//", f"//{USER}:{PASSWORD}@") + "/hook-key?token=a%2Fb"
    receiver = connect(gate("fog", 0.4), webhook={"url": url, "headers": {"X-Site": "north"}})
    receiver.tell([Report("gate", "fog", "fog", 0.41)])
    receiver.tell([Report("gate", "dark", "fog", None)])
    wait_until(lambda: len(hook.changes) == 2 and ": working" in caplog.text, "both changes")

    assert all(re.fullmatch(r"\d{4}-.*\+00:00", change.pop("time")) for change in hook.changes)
    assert all(
        (change.pop("method"), change.pop("visibility")) == ("network", None) for change in hook.changes
    )
    assert hook.changes == [
        {"camera": "gate", "fog": "fog", "previous": "unknown", "haze": 0.4},
        {"camera": "gate", "fog": "dark", "previous": "fog", "haze": None},
    ]
    path, headers = hook.requests[-1]
    assert (path, headers["X-Site"]) == ("/hook-key?token=a%2Fb", "north")
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")).decode() == f"{USER}:{PASSWORD}"
    assert "answered 503" in caplog.text
    assert not any(secret in caplog.text for secret in ("hook-key", PASSWORD[:3]))


@pytest.mark.parametrize("status", [307, 400])
def test_a_refused_change_is_not_redirected_and_holds_up_no_other(connect, hook, caplog, status):
    hook.answers = [status]
    connect(gate("fog"), gate("clear"), webhook=hook.url)
    wait_until(lambda: hook.changes, "the second change")
    assert [change["fog"] for change in hook.changes] == ["clear"]
    assert [path for path, _ in hook.requests] == ["/", "/"]
    assert f"refused a change with {status}" in caplog.text


def test_a_silent_webhook_is_owed_only_so_much_and_keeps_each_cameras_last(connect, hook, monkeypatch):
    monkeypatch.setattr(webhook, "MOST_WAITING", 4)
    hook.awake.clear()
    receiver = connect(gate("clear"), webhook=hook.url)
    wait_until(lambda: hook.requests, "the first request")
    receiver.tell([Report("yard", "fog", "clear", 0.4)])
    for number in range(1000):
        receiver.tell([gate("fog", number)])
    hook.awake.set()
    wait_until(lambda: hook.changes and hook.changes[-1]["haze"] == 999, "the last change")
    assert [change["haze"] for change in hook.changes] == [None, 0.4, 997, 998, 999]


def test_a_webhook_that_never_answers_is_tried_again(connect, hook, monkeypatch, logged):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.2)
    hook.awake.clear()
    connect(gate("fog"), webhook=hook.url)
    wait_until(lambda: len(hook.requests) > 1, "a second try")
    logged("no usable answer (retrying)")


def test_home_assistant_finds_three_entities_and_their_values(connect, broker, listen):
    receiver, seen = connect(gate("fog", 0.404), mqtt=broker.url()), listen()

    def entities():
        """As Home Assistant reads them."""
        topics, found = seen.topics, {}
        for config in (json.loads(text) for topic, text in topics.items() if topic.endswith("/config")):
            available = all(topics.get(need["topic"]) == "online" for need in config["availability"])
            found[config["name"]] = topics.get(config["state_topic"]) if available else "unavailable"
        return [found.get(name) for name in ("Fog", "Fog alarm", "Haze")]

    wait_until(lambda: entities() == ["fog", "ON", "40"], "fog")
    for report, expected in (
        (gate("haze", 0.2), ["haze", "OFF", "20"]),
        (gate("dark"), ["dark", "None", "None"]),
        (gate("offline"), ["offline", "unavailable", "unavailable"]),
        (gate("clear", 0), ["clear", "OFF", "0"]),
    ):
        receiver.tell([report])
        wait_until(lambda expected=expected: entities() == expected, expected)
    receiver.stop()
    wait_until(lambda: entities() == ["unavailable"] * 3, "the stop")
    assert seen.topics["unhaze/gate/fog"] == "offline"


def test_any_names_give_distinct_topics_that_home_assistant_takes(connect, broker, listen):
    names = ["a b", "a_b", "a+b", "a#b", "A_B", "北门", "南门", "$SYS", "status", "caf\udce9", "a", "a_fog"]
    connect(
        *(Report(name, "clear", "clear", 0) for name in names), mqtt={"url": broker.url(), "topic": "n/1"}
    )
    seen = listen()
    seen.wait_for("n/1/status", "online")
    wait_until(lambda: sum(t.endswith("/config") for t in seen.topics) == 3 * len(names), "every entity")

    configs = {topic: json.loads(text) for topic, text in seen.topics.items() if topic.endswith("/config")}
    assert all(re.fullmatch(r"homeassistant(/[\w-]+){3}/config", topic, re.ASCII) for topic in configs)
    for key in ("unique_id", "state_topic"):
        assert len({config[key] for config in configs.values()}) == len(configs)
    assert {config["device"]["name"] for config in configs.values()} >= {"北门", "a+b"}
    assert topic_name("gate-2") == "gate-2"


def test_all_is_sent_again_when_the_broker_or_home_assistant_returns(connect, broker, listen, logged):
    receiver = connect(gate("clear", 0), mqtt=broker.url())
    listen().wait_for("unhaze/gate/fog", "clear")
    broker.kill()
    logged("Connection refused (retrying)")
    receiver.tell([gate("dense", 0.6)])
    broker.start()
    seen = listen()
    wait_until(lambda: len(seen.topics) == 9, "every topic")
    assert seen.topics["unhaze/gate/fog"] == "dense"
    logged(": working")

    everything, seen.topics = seen.topics, {}
    seen.client.publish("homeassistant/status", "online")
    wait_until(lambda: seen.topics.items() >= everything.items(), "every topic again")


def test_removed_cameras_leave_nothing_even_if_removed_between_runs(connect, broker, listen):
    yard, pier = Report("yard", "fog", "fog", 0.4), Report("pier", "fog", "fog", 0.4)
    seen = listen()
    connect(pier, mqtt={"url": broker.url(), "topic": "unhaze/other"})
    first = connect(gate("clear", 0), yard, pier, mqtt=broker.url())
    wait_until(lambda: len(seen.topics) == 4 * 8 + 2, "every topic")
    first.tell([gate("clear", 0), yard])
    wait_until(lambda: len(seen.topics) == 3 * 8 + 2, "pier to go")
    first.stop()
    first.thread.join()
    for leaf in ("fog", "alarm"):
        seen.client.publish(f"unhaze/someone-elses/{leaf}", "1", qos=1, retain=True).wait_for_publish()

    connect(gate("clear", 0), mqtt=broker.url())
    wait_until(lambda: not any("yard" in topic for topic in seen.topics), "yard to go")
    assert len(seen.topics) == 2 * 8 + 2 + 2
    assert seen.topics["unhaze/other/pier/fog"] == "fog"
    assert seen.topics["unhaze/gate/fog"] == "clear"


def test_a_reading_alone_is_sent_only_now_and_then(connect, broker, listen, monkeypatch):
    monkeypatch.setattr(mqtt, "READING_SECONDS", 3600)
    receiver, seen = connect(gate("fog", 0.4), mqtt={"url": broker.url(), "discovery": "False"}), listen()
    receiver.tell([gate("fog", 0.45), Report("yard", "clear", "clear", 0)])
    seen.wait_for("unhaze/yard/fog", "clear")
    seen.wait_for("unhaze/status", "online")
    assert seen.topics["unhaze/gate/haze"] == "40"
    assert all(topic.startswith("unhaze/") for topic in seen.topics)


def test_a_wrong_password_is_named_but_not_shown(connect, broker, logged, caplog):
    connect(gate("fog"), mqtt=broker.url(password="hunter2"))
    logged(f"MQTT (mqtt://{HOST}:{broker.port}): wrong user name or password")
    assert "hunter2" not in caplog.text


def test_two_runs_with_one_topic_are_told_so(connect, broker, logged, monkeypatch):
    monkeypatch.setattr(mqtt, "SWEEP_SECONDS", 60)
    for _ in range(2):
        connect(gate("fog"), mqtt=broker.url())
    logged("give each its own `topic`")


def test_tls_needs_a_certificate_that_is_trusted(connect, broker, listen, logged, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "broker.pem")
    url = broker.url("mqtts", broker.add_tls(tmp_path / "broker.pem"))
    broker.start()
    seen = listen()

    connect(gate("fog"), mqtt=url)
    logged("its certificate is not trusted")
    for topic, trust in (("signed", str(tmp_path / "ca.pem")), ("anyone", "any")):
        connect(gate("fog"), mqtt={"url": url, "trust": trust, "topic": topic})
        seen.wait_for(f"{topic}/gate/fog", "fog")
    assert "unhaze/status" not in seen.topics


def test_a_webhook_gets_nothing_until_its_certificate_is_trusted(connect, hook, logged, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(HOST).configure_cert(context)
    hook.socket, url = context.wrap_socket(hook.socket, server_side=True), hook.url.replace("http", "https")

    connect(gate("fog"), webhook=url)
    logged("`trust:` under `webhook:`")
    connect(gate("dense"), webhook={"url": url, "trust": str(tmp_path / "ca.pem")})
    assert [change["fog"] for change in wait_until(lambda: hook.changes, "a change")] == ["dense"]


def test_a_broker_that_never_answers_is_given_up_and_tried_again(connect, monkeypatch, logged):
    monkeypatch.setattr(mqtt, "KEEPALIVE_SECONDS", 1)
    with socket.create_server((HOST, 0)) as silent:
        connect(gate("fog"), mqtt=f"mqtt://{HOST}:{silent.getsockname()[1]}")
        logged("no usable answer")


def test_visibility_reaches_both_receivers_when_it_changes(connect, hook, broker, listen):
    def at(*metres):
        visibility = Visibility(min=metres[0], max=metres[1]) if metres else None
        return Report("gate", "fog", "fog", 0.4, "learnt view", visibility, has_landmarks=True)

    receivers, seen = [connect(webhook=hook.url), connect(mqtt=broker.url())], listen()
    for report, lost in (
        (at(200, 500), "500"),
        (at(200, 500), "500"),
        (at(), "None"),
        (at(500, None), "None"),
    ):
        for receiver in receivers:
            receiver.tell([report])
        seen.wait_for("unhaze/gate/visibility_max", lost)
    seen.wait_for("unhaze/gate/visibility_min", "500")
    assert seen.topics["unhaze/gate/method"] == "learnt view"
    assert (
        json.loads(seen.topics["homeassistant/sensor/unhaze/gate_visibility_min/config"])[
            "unit_of_measurement"
        ]
        == "m"
    )
    wait_until(lambda: len(hook.changes) > 1, "both changes")
    assert [change["visibility"] for change in hook.changes] == [
        {"min": 200, "max": 500},
        {"min": 500, "max": None},
    ]
