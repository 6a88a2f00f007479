"""The preview's HTTP server, on a thread of its own."""

import asyncio
import logging
import math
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
from unhaze.runtime.status.fog import Grounds
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.web.access import guard
from unhaze.runtime.web.assets import ASSETS
from unhaze.runtime.web.metrics import make_registry
from unhaze.runtime.web.pictures import Snapshots, draw_evidence

log = logging.getLogger(__name__)

_CAMERA = "/cameras/{camera:[^/]+}"  # its name or its number
MAX_REQUEST_BYTES = 256 << 10  # room for the most regions that a camera may have
BODY_SECONDS = 10.0
MAX_MESSAGE = 1000  # characters; a request may have thousands of faults
# Connections take file descriptors, which the cameras and their recordings need too.
MAX_CONNECTIONS = 128
MAX_WAITING_CHANGES = 32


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
                web.get(f"{_CAMERA}/view.jpg", self._view),
                web.delete(f"{_CAMERA}/view", self._relearn),
                web.put(_CAMERA, self._control),
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._health),
            ]
        )
        # A client's malformed request is not worth a traceback in a camera's log.
        quiet = logging.Logger("preview requests", logging.CRITICAL)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=quiet,
            shutdown_timeout=0.05,
            keepalive_timeout=30,
            auto_decompress=False,
        )
        self._turn, self._waiting_changes = asyncio.Lock(), 0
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
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._painter.shutdown(cancel_futures=True)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._stack.close()

    def _forget_removed(self) -> None:
        earlier = self._snapshots
        self._snapshots = {status: earlier.get(status) or Snapshots(status) for status in self._statuses}

    async def _start(self) -> None:
        await self._runner.setup()
        self._listener = await self._loop.create_server(self._accept, sock=self._socket)

    async def _stop(self) -> None:
        self._listener.close()
        await self._runner.cleanup()

    def _accept(self) -> web.RequestHandler:
        """The oldest connections make room, so that idle ones cannot shut a viewer out."""
        server = self._runner.server
        assert server
        transports = [each.transport for each in server.connections if each.transport]
        for transport in transports[: 1 - MAX_CONNECTIONS]:
            transport.abort()
        return server()

    async def _asset(self, request: web.Request) -> web.Response:
        file, kind = ASSETS[request.path]
        return web.Response(body=file.read_bytes(), content_type=kind, charset="utf-8")

    async def _cameras(self, _: web.Request) -> web.Response:
        return web.json_response([self._describe(status) for status in self._statuses])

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

    async def _view(self, request: web.Request) -> web.Response:
        if not (evidence := (fog := self._camera(request).fog) and fog.grounds.evidence):
            return web.Response(status=204)
        jpeg = await self._loop.run_in_executor(self._painter, draw_evidence, evidence)
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _relearn(self, request: web.Request) -> web.Response:
        if not (fog := self._camera(request).fog):
            raise web.HTTPConflict(text="This camera has no alarm, so it learns no view.\n")
        fog.relearn.set()
        return web.Response(status=204)

    async def _control(self, request: web.Request) -> web.Response:
        status = self._camera(request)
        try:
            body = await asyncio.wait_for(request.read(), BODY_SECONDS)
            await self._adjust(status, parse_json(_Changes, body, "request").given())
        except asyncio.TimeoutError:
            raise web.HTTPRequestTimeout(text="The request's body did not arrive; send it again.\n") from None
        except InputError as error:
            raise web.HTTPBadRequest(text=f"{str(error)[:MAX_MESSAGE]}\n") from None
        return web.json_response(self._describe(status))

    async def _adjust(self, status: StreamStatus, changes: dict[str, Any]) -> None:
        """One at a time and in order, since a change may take seconds and the later one must win."""
        if self._waiting_changes >= MAX_WAITING_CHANGES:
            raise web.HTTPTooManyRequests(text="Too many changes are waiting; try again in a moment.\n")
        self._waiting_changes += 1
        try:
            async with self._turn:
                adjusting = in_background("setting controls", lambda: self._statuses.adjust(status, changes))
                await asyncio.shield(asyncio.wrap_future(adjusting))
        finally:
            self._waiting_changes -= 1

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

    def _describe(self, status: StreamStatus) -> dict[str, Any]:
        fps, latency = status.meter.recent()
        grounds = fog.grounds if (fog := status.fog) else Grounds()
        return status.report().model_dump() | {
            "problem": status.problem(),
            **status.controls.model_dump(mode="json"),
            "controls_kept": self._statuses.keeps_controls(),
            "reading": status.reading,
            "method": grounds.method,
            "learnt": math.floor(100 * grounds.learnt) / 100,
            "moving": grounds.moving,
            "visibility": grounds.visibility and grounds.visibility.model_dump(),
            "landmarks_seen": grounds.landmarks_seen,
            "picture_age": round(status.meter.idle_seconds(), 3) if status.latest else None,
            "timeout": status.timeout,
            "recent_fps": round(fps, 1 if fps >= 1 else 4),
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
