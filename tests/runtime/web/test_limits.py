"""What a request may cost."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from benchmarks.rig.servers import HOST, wait_until
from benchmarks.rig.service import fetch
from tests.runtime.fakes import fake_dehazer
from unhaze.runtime.config.urls import Address
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.web import server


@pytest.fixture
def registry():
    return Registry([StreamStatus("gate", "demo", fake_dehazer(), timeout=30)])


@pytest.fixture
def preview(stack, registry):
    return stack.enter_context(server.PreviewServer(registry, Address(HOST, 0)))


def connect(stack, preview):
    return stack.enter_context(socket.create_connection((HOST, urlsplit(preview.url).port), 30))


@pytest.mark.parametrize(
    "body",
    [
        b"[" * 200_000,
        b'{"regions": ' + b"[" * 500 + b"]" * 500 + b"}",
        b'{"strength": ' + b"9" * 200_000 + b"}",
        b'{"strength": 1e999999999}',
        b'{"size": "' + b"9" * 200_000 + b'x64"}',
        b'{"landmarks": [' + b"0," * 100_000 + b"0]}",
        b"{" + b",".join(b'"%d": 0' % key for key in range(20_000)) + b"}",
    ],
    ids=["nesting", "nested regions", "digits", "exponent", "size", "landmarks", "keys"],
)
def test_a_costly_body_gets_a_short_refusal(preview, body):
    status, answer = fetch(preview.url + "cameras/gate", put=body)
    assert status == 400 and len(answer) < 2000


def test_a_body_is_not_unpacked_or_waited_for(stack, preview, monkeypatch):
    packed = gzip.compress(b'{"strength": 0.5}')
    assert fetch(preview.url + "cameras/gate", {"Content-Encoding": "gzip"}, packed)[0] == 400

    monkeypatch.setattr(server, "BODY_SECONDS", 0.05)
    client = connect(stack, preview)
    client.sendall(b"PUT /cameras/gate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    assert client.recv(12) == b"HTTP/1.1 408"


def test_idle_connections_give_way_to_new_ones(stack, preview, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    oldest = connect(stack, preview)
    for _ in range(4):
        connect(stack, preview)
        assert fetch(preview.url + "cameras")[0] == 200
    assert oldest.recv(1) == b""


def test_changes_wait_in_order_and_only_so_many(preview, registry, monkeypatch):
    monkeypatch.setattr(server, "MAX_WAITING_CHANGES", 5)

    def put(tenths):
        return fetch(preview.url + "cameras/gate", put=b'{"strength": 0.%d}' % tenths)[0]

    with ThreadPoolExecutor(5) as pool, registry.changing:
        answers = []
        for tenths in range(1, 6):
            answers.append(pool.submit(put, tenths))
            wait_until(lambda: preview._waiting_changes == len(answers), "it to arrive")
        assert put(9) == 429
        assert sum(thread.name == "setting controls" for thread in threading.enumerate()) == 1
    assert [answer.result() for answer in answers] == [200] * 5
    assert registry[0].controls.strength == 0.5
