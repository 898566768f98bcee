"""The process that loads Apprise, which is larger than the whole guard.

It reads one request as JSON from its input, since other users can see a command line, and prints
why it failed. Apprise's own messages may quote a secret, so only their status code is kept.
"""

import io
import json
import logging
import re
import sys

import apprise

_TYPES = {"info": "info", "clear": "success", "warning": "warning", "critical": "failure"}


def main() -> int:
    request = json.load(sys.stdin)
    logged = io.StringIO()
    logging.basicConfig(stream=logged, level=logging.WARNING)
    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="thermoledger"))
    for place, url in enumerate(request["urls"]):
        if not services.add(url):
            print(f"{place} it is not an address that Apprise can use")
            return 1
    if request["message"] is None:
        return 0
    level, title, body = request["message"]
    if services.notify(body, title, _TYPES[level], body_format=apprise.NotifyFormat.TEXT):
        return 0
    if status := re.search(r"error=(\d{3})\b", logged.getvalue()):
        print(f"0 the service answered {status[1]}")
    elif "connection error" in logged.getvalue().lower():
        print("0 the service cannot be reached")
    else:
        print("0 the service did not take it")
    return 1


if __name__ == "__main__":
    sys.exit(main())
