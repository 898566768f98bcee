"""Telling that a stream which began with 200 has failed, and whose fault that was."""

import re
from typing import Literal

Fault = Literal["client", "backend"]

# The forms of OpenAI, Anthropic, vLLM, SGLang and llama.cpp. A token's text cannot match, because
# its line ends are escaped.
_ERROR = re.compile(
    rb"^(?:event: ?error\b|error: ?\{"
    rb'|data: ?\{\s*"(?:error"\s*:\s*[{"]|(?:type|object)"\s*:\s*"error"))',
    re.MULTILINE,
)
_CLIENTS_OWN = re.compile(rb'"code"\s*:\s*"?4(?:00|13|22)\b|invalid_request|BadRequest')


def fault_in(piece: bytes) -> Fault | None:
    found = _ERROR.search(piece)
    if found is None:
        return None
    return "client" if _CLIENTS_OWN.search(piece, found.start()) else "backend"
