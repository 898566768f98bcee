"""Finding exporters in Kubernetes. While its API is away, those already found are kept."""

from functools import partial

from fastapi import FastAPI

from thermoledger.control.cluster.settings import KubernetesSettings, Service
from thermoledger.model.settings import SettingsFile
from thermoledger.net.kubernetes import Endpoint, KubernetesApi
from thermoledger.server.context import Context
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.settings import SourcesSettings


def discovers(file: SettingsFile) -> bool:
    return file.has("kubernetes") and bool(file.section("kubernetes", KubernetesSettings).exporters)


def install(_: FastAPI, context: Context) -> None:
    if not discovers(context.settings):
        return
    settings = context.settings.section("kubernetes", KubernetesSettings)
    scraping = context.settings.section("sources", SourcesSettings)
    api = KubernetesApi(settings.url, settings.token_file, settings.ca_file)
    known: dict[Service, dict[Endpoint, ScrapeSource]] = {}

    def follow(service: Service) -> None:
        found = api.endpoints(service.namespace, service.name, service.port)
        before = known.get(service, {})
        if before.keys() == set(found):
            return
        # An exporter's own host label is often its pod's name, so the node's is forced.
        known[service] = {
            each: before.get(each)
            or ScrapeSource(f"{service.scheme}://{each.address}/metrics", scraping, host=each.node)
            for each in found
        }
        context.sampler.set_targets(repr(service), list(known[service].values()))

    for service in dict.fromkeys(settings.exporters):
        name = f"discovery of {service.namespace}/{service.name}"
        context.jobs.every(settings.discovery_interval_s, name, partial(follow, service))
