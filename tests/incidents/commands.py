import contextlib
import io
import json

from thermoledger.cli.main import main


def printed(*words):
    """A command's output; with --json, decoded."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(list(map(str, words))) == 0
    return json.loads(output.getvalue()) if "--json" in words else output.getvalue()
