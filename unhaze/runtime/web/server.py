"""The preview's HTTP server, on a thread of its own."""

import asyncio
import logging
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Annotated, Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import AfterValidator, StrictBool, StrictFloat

from unhaze.base.documents import parse_json
from unhaze.base.errors import InputError
from unhaze.base.info import check_strength
from unhaze.base.threads import in_background
from unhaze.runtime.config.urls import Address
from unhaze.runtime.dehaze.controls import Controls
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.web.access import guard
from unhaze.runtime.web.assets import ASSETS
from unhaze.runtime.web.metrics import make_registry
from unhaze.runtime.web.pictures import Snapshots

log = logging.getLogger(__name__)

_CAMERA = "/cameras/{camera:[^/]+}"  # its name or its number
MAX_REQUEST_BYTES = 256 << 10  # room for the most regions that a camera may have


class _Changes(Controls):
    strength: Annotated[StrictFloat, AfterValidator(check_strength)] = 1.0
    enabled: StrictBool = True


class PreviewServer:
    """Serves for the length of a `with` block. Viewers pull pictures, so a slow one just gets fewer."""

    def __init__(self, statuses: Registry, address: Address, token: str | None = None) -> None:
        self._statuses = statuses
        self._snapshots: dict[StreamStatus, Snapshots] = {}
        self._registry = make_registry(statuses)
        self._socket = _listen(address)
        host = f"[{address.host}]" if ":" in address.host else address.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}/"

        app = web.Application(middlewares=[guard(token)], client_max_size=MAX_REQUEST_BYTES)
        app.add_routes(
            [
                *(web.get(path, self._asset) for path in ASSETS),
                web.get("/cameras", self._cameras),
                web.get(f"{_CAMERA}.jpg", self._picture),
                web.get(f"{_CAMERA}/history", self._history),
                web.put(_CAMERA, self._control),
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._health),
            ]
        )
        # A client's malformed request is not worth a traceback in a camera's log.
        quiet = logging.Logger("preview requests", logging.CRITICAL)
        self._runner = web.AppRunner(
            app, access_log=None, logger=quiet, shutdown_timeout=0.05, keepalive_timeout=30
        )
        self._painter = ThreadPoolExecutor(1, "preview pictures")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="preview", daemon=True)

    def __enter__(self) -> "PreviewServer":
        self._stack = ExitStack()
        self._stack.enter_context(self._statuses.subscribed(self._forget_removed))
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        log.info("preview at %s", self.url)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._painter.shutdown(cancel_futures=True)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._stack.close()

    def _forget_removed(self) -> None:
        kept = self._snapshots
        self._snapshots = {status: kept.get(status) or Snapshots(status) for status in self._statuses}

    async def _start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()

    async def _asset(self, request: web.Request) -> web.Response:
        file, kind = ASSETS[request.path]
        return web.Response(body=file.read_bytes(), content_type=kind, charset="utf-8")

    async def _cameras(self, _: web.Request) -> web.Response:
        return web.json_response([_describe(status) for status in self._statuses])

    async def _picture(self, request: web.Request) -> web.Response:
        status = self._camera(request)
        snapshots = self._snapshots.get(status) or Snapshots(status)  # It may have come this moment.
        picture = await self._loop.run_in_executor(self._painter, snapshots.latest, "full" in request.query)
        if not picture:
            return web.Response(status=204)
        age = {"Picture-Age": f"{picture.age:.3f}"}
        return web.Response(body=picture.jpeg, content_type="image/jpeg", headers=age)

    async def _history(self, request: web.Request) -> web.Response:
        fog = self._camera(request).fog
        return web.json_response([step.model_dump() for step in fog.history()] if fog else [])

    async def _control(self, request: web.Request) -> web.Response:
        status = self._camera(request)
        try:
            changes = parse_json(_Changes, await request.read(), "request").given()
            adjusting = in_background("setting controls", lambda: self._statuses.adjust(status, changes))
            await asyncio.shield(asyncio.wrap_future(adjusting))
        except InputError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        return web.json_response(_describe(status))

    async def _metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, _: web.Request) -> web.Response:
        problems = {status.name: problem for status in self._statuses if (problem := status.problem())}
        return web.json_response(
            {"healthy": not problems, "problems": problems}, status=503 if problems else 200
        )

    def _camera(self, request: web.Request) -> StreamStatus:
        if status := self._statuses.find(request.match_info["camera"]):
            return status
        raise web.HTTPNotFound(text="There is no such camera; /cameras lists them.\n")


def _describe(status: StreamStatus) -> dict[str, Any]:
    fps, latency = status.meter.recent()
    return status.report().model_dump() | {
        "problem": status.problem(),
        **status.controls.model_dump(mode="json"),
        "reading": status.reading,
        "picture_age": round(status.meter.idle_seconds(), 3) if status.latest else None,
        "timeout": status.timeout,
        "recent_fps": round(fps, 1),
        "recent_latency_ms": None if latency is None else round(1000 * latency, 1),
    }


def _listen(address: Address) -> socket.socket:
    try:
        family, _, _, _, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(place, family=family)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise InputError(
            f"preview on {address.host}:{address.port}: {reason}; choose another port or address"
        ) from None
