"""`thermoledger notify`"""

import argparse
import sys

from thermoledger.cli.options.common import add_config
from thermoledger.control.notices.outbox import Message
from thermoledger.guard.settings import GuardSettings
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.notices.delivery import address_name, send
from thermoledger.server.settings import ServeSettings
from thermoledger.sources.settings import SourcesSettings

EXIT_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "urls",
        nargs="*",
        metavar="URL",
        help="an Apprise address such as ntfys://HOST/TOPIC (default: those in the settings)",
    )
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    file = SettingsFile(args.config)
    urls = args.urls or [
        *file.section("guard", GuardSettings).notify,
        *file.section("serve", ServeSettings).notify,
    ]
    if not urls:
        raise ThermoledgerError("give an address, or a --config file that sets `notify`")
    host = file.section("sources", SourcesSettings).local_host()
    message = Message(
        "info", f"Test from {host}", f"Notices from thermoledger on {host} arrive here."
    )
    status = 0
    for url in dict.fromkeys(urls):
        try:
            send(url, message)
        except ThermoledgerError as error:
            print(f"thermoledger: cannot send {error}", file=sys.stderr)
            status = EXIT_FAILED
        else:
            print(f"Sent a test notice to {address_name(url)}")
    return status
