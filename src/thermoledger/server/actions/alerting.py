"""Sending incidents to Alertmanager, and resolving them."""

import time
from functools import partial

from fastapi import FastAPI

from thermoledger.control.cluster.alerts import Notices, alerts_of
from thermoledger.control.cluster.settings import AlertmanagerSettings
from thermoledger.net import http
from thermoledger.net.urls import redact
from thermoledger.server.context import Context
from thermoledger.sources.remote import Remote
from thermoledger.sources.settings import SourcesSettings

PATH = "/api/v2/alerts"
ALERTS_PER_POST = 500
# Long enough for a restarted server to find each again, so that a restart resolves none.
LEAST_LIFETIME_S = 900.0
LIFETIME_INTERVALS = 4


def install(_: FastAPI, context: Context) -> None:
    if not context.settings.has("alertmanager"):
        return
    settings = context.settings.section("alertmanager", AlertmanagerSettings)
    logins = context.settings.section("sources", SourcesSettings)
    lifetime_s = max(LEAST_LIFETIME_S, LIFETIME_INTERVALS * settings.interval_s)

    def send(remote: Remote, notices: Notices) -> None:
        now_s, fleet = time.time(), context.fleet
        incidents, alarming = context.incidents.current() or [], context.incidents.alarming
        firing = alerts_of(incidents, alarming, settings.findings, settings.labels)
        # The other servers keep count too, so that one that takes over can resolve.
        due = notices.due(firing, now_s)
        if fleet.is_leader:
            # Even an empty list is sent, so that a wrong address shows before it matters.
            for start in range(0, len(due) or 1, ALERTS_PER_POST):
                batch = due[start : start + ALERTS_PER_POST]
                http.post_json(remote.url, batch, access=remote.access())
            notices.delivered(firing)

    for url in dict.fromkeys(settings.urls):
        remote = Remote(url.rstrip("/").removesuffix(PATH) + PATH, logins)
        job = partial(send, remote, Notices(lifetime_s))
        context.jobs.every(settings.interval_s, f"alerts to {redact(url)}", job)
