"""Who may use the preview: this machine's own user, or whoever has the token; never another site's page."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from unhaze.runtime.config.urls import Address
from unhaze.runtime.web.assets import ASSETS

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def guard(token: str | None) -> Middleware:
    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_from_another_site(request):
            raise web.HTTPForbidden(text="Requests from other sites are refused.\n")
        # A site can point its own name at 127.0.0.1, but its requests then carry that name.
        if token is None and not _names_loopback(request):
            raise web.HTTPForbidden(text="Open this page as localhost, or set a token.\n")
        allowed = token is None or _has_token(request, token)
        if not allowed and request.path not in ASSETS:  # The page asks for the token.
            raise _unauthorised(request)
        response = await handler(request)
        if not allowed and request.path == "/":
            response.set_status(401)
            response.headers["WWW-Authenticate"] = "Bearer"
        response.headers.update(_HEADERS)
        return response

    return middleware


def _unauthorised(request: web.Request) -> web.HTTPUnauthorized:
    text, challenge = "The token is missing; send it as `Authorization: Bearer TOKEN`.\n", "Bearer"
    if request.headers.get("Authorization", "Bearer").strip() != "Bearer":
        text, challenge = "The token is wrong.\n", 'Bearer error="invalid_token"'
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": challenge})


def _is_from_another_site(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        return True
    follows_a_link = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not follows_a_link


def _names_loopback(request: web.Request) -> bool:
    try:
        return Address(request.url.host or "", 0).is_loopback
    except ValueError:
        return False


def _has_token(request: web.Request, token: str) -> bool:
    given = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return given.isascii() and secrets.compare_digest(given, token)
