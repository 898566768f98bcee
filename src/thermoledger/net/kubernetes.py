"""A small Kubernetes API client. It reads no kubeconfig and guesses no address."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import http
from thermoledger.net.listen import Address
from thermoledger.net.urls import checked_url

TIMEOUT_S = 20.0
PAGE_SIZE = 200
MAX_PAGES = 1000
MAX_PAGE_BYTES = 64 << 20
MAX_TOKEN_BYTES = 16 << 10

T = TypeVar("T")


class Endpoint(NamedTuple):
    address: Address
    node: str | None
    pod: str | None


class _Paging(msgspec.Struct):
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    items: list[T]
    metadata: _Paging


class _Refusal(msgspec.Struct):
    message: str


class _Port(msgspec.Struct):
    name: str | None = None
    port: int | None = None


class _Endpoint(msgspec.Struct, rename="camel"):
    addresses: list[str]
    conditions: dict[str, bool | None] = {}
    node_name: str | None = None
    target_ref: dict[str, str] = {}


class _Slice(msgspec.Struct, rename="camel"):
    address_type: str
    endpoints: list[_Endpoint] | None = None
    ports: list[_Port] | None = None


class KubernetesApi:
    def __init__(self, url: str, token_file: str | None, ca_file: str | None) -> None:
        checked_url(url)
        self._url = url.rstrip("/")
        self._token_file = token_file
        self._ca_file = ca_file and str(Path(ca_file).expanduser())
        self._access().tls_context()  # a wrong path is refused at once

    def get(self, path: str, shape: type[T]) -> T:
        content = self._request(path)
        try:
            return msgspec.json.decode(content, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = f"this is not a Kubernetes API server ({error})"
            raise http.HttpError("malformed", self._url + path, cause) from None

    def items(self, path: str, shape: type[T], **query: str) -> Iterator[T]:
        query["limit"] = str(PAGE_SIZE)
        for _ in range(MAX_PAGES):
            page = self.get(f"{path}?{urlencode(query)}", _Page[shape])  # type: ignore[valid-type]
            yield from page.items
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
        raise http.HttpError("malformed", self._url + path, "the list does not end")

    def patch(self, path: str, changes: Mapping[str, object]) -> None:
        kind = {"Content-Type": "application/strategic-merge-patch+json"}
        self._request(path, "PATCH", msgspec.json.encode(changes), kind)

    def endpoints(self, namespace: str, service: str, port: str | int | None) -> list[Endpoint]:
        """A Service's ready endpoints: one for each pod, by IPv4 where it has both kinds."""
        slices = self.items(
            f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices",
            _Slice,
            labelSelector=f"kubernetes.io/service-name={service}",
        )
        found: dict[str, Endpoint] = {}
        for each in sorted(slices, key=lambda each: each.address_type):
            ready = [
                endpoint
                for endpoint in each.endpoints or ()
                if endpoint.addresses and endpoint.conditions.get("ready") is not False
            ]
            for endpoint in ready:
                number = _port_number(each.ports or [], port, f"{namespace}/{service}")
                address, pod = (
                    Address(endpoint.addresses[0], number),
                    endpoint.target_ref.get("name"),
                )
                found.setdefault(pod or str(address), Endpoint(address, endpoint.node_name, pod))
        return [found[key] for key in sorted(found)]

    def _request(
        self,
        path: str,
        method: str = "GET",
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        try:
            return http.request(
                self._url + path,
                method=method,
                body=body,
                headers=headers,
                access=self._access(),
                timeout_s=TIMEOUT_S,
                max_bytes=MAX_PAGE_BYTES,
            )
        except http.HttpError as error:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                message = msgspec.json.decode(error.body, type=_Refusal).message
                error.args = (f"{error}: {message!a}",)
            raise

    def _access(self) -> http.Access:
        """Reads the token afresh, since the kubelet replaces it within the hour."""
        if not self._token_file:
            return http.Access(ca_file=self._ca_file)
        try:
            with Path(self._token_file).expanduser().open("rb") as file:
                token = file.read(MAX_TOKEN_BYTES).decode("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ThermoledgerError(f"[kubernetes]: {self._token_file}: {error.strerror}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise ThermoledgerError(f"[kubernetes]: {self._token_file} must hold a one-line token")
        return http.Access(token=token, ca_file=self._ca_file)


def _port_number(ports: list[_Port], wanted: str | int | None, service: str) -> int:
    if isinstance(wanted, int):
        return wanted
    numbers = [each.port for each in ports if each.port and wanted in (None, each.name)]
    if len(numbers) != 1:
        names = ", ".join(each.name or str(each.port) for each in ports) or "none"
        raise ThermoledgerError(f"[kubernetes]: set `port` for {service}; its ports are: {names}")
    return numbers[0]
