"""Serves the dashboard's page, its styles and the chart library."""

import hashlib
import secrets
from pathlib import PurePath

from fastapi import FastAPI, HTTPException, Request, Response

from thermoledger.pages.assets import Modules, read_assets

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def install(app: FastAPI) -> None:
    assets = read_assets()
    page, modules = assets.pop("index.html"), Modules("app.js", assets)
    tags = {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in assets.items()}

    @app.get("/assets/{name}", include_in_schema=False)
    async def asset(name: str, request: Request) -> Response:
        if name not in assets:
            raise HTTPException(404)
        headers = _headers("'self'") | {"ETag": f'"{tags[name]}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(assets[name], 200, headers, _MEDIA_TYPES.get(PurePath(name).suffix))

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def index() -> Response:
        nonce = secrets.token_urlsafe()
        text = page.replace("<!-- modules -->", modules.elements(nonce))
        return Response(text, 200, _headers(f"'self' 'nonce-{nonce}'"), "text/html")


def _headers(script_sources: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": f"default-src 'none'; script-src {script_sources}; "
        "style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }
