"""Reads the small text files that people write: lists of targets, topologies."""

from pathlib import Path

import webencodings

from thermoledger.model.errors import ThermoledgerError


def read_text(path: Path, what: str, most_mib: int) -> str:
    """UTF-8, or whatever a byte order mark says. `what` names the file in a refusal."""
    try:
        with path.open("rb") as file:
            content = file.read((most_mib << 20) + 1)
        if len(content) > most_mib << 20:
            raise ThermoledgerError(f"{path}: {what} may be {most_mib} MiB at most")
        return str(webencodings.decode(content, "utf-8", errors="strict")[0])
    except OSError as error:
        raise ThermoledgerError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ThermoledgerError(f"{path}: save it as UTF-8") from None
