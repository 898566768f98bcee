"""The listening socket and the HTTP server."""

import socket
import ssl

import uvicorn
from fastapi import FastAPI

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.listen import Address, listen_error
from thermoledger.server.settings import ServeSettings

_GRACE_S = 5


def listening_socket(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=1024)
    except OSError as error:
        raise listen_error(address, error) from None


def new_server(app: FastAPI, settings: ServeSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_GRACE_S,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise ThermoledgerError(f"cannot load `tls_cert` and `tls_key`: {error}") from None
    return uvicorn.Server(config)
