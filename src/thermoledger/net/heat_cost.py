"""The one reader of `GET /api/v1/placement/cost`. It needs only the standard library."""

from collections.abc import Sequence
from urllib.parse import urlencode

from thermoledger.model.backend_heat import BackendHeat
from thermoledger.net import http
from thermoledger.net.listen import any_token

COST_PATH = "/api/v1/placement/cost"
MAX_ANSWER_BYTES = 1 << 20


def ask_heat(ledger_url: str, names: Sequence[str], timeout_s: float) -> BackendHeat:
    """Of the backend that runs on these GPUs. Raises HttpError."""
    url = f"{ledger_url.rstrip('/')}{COST_PATH}?{urlencode({'id': names}, doseq=True)}"
    access = http.Access(token=any_token())
    match http.get_json(url, access=access, timeout_s=timeout_s, max_bytes=MAX_ANSWER_BYTES):
        case {
            "cost": int(cost) | float(cost),
            "weight": int(weight) | float(weight),
            "share": int(share) | float(share),
            "reason": str(reason),
            "at_limit": bool(at_limit),
            "device_ids": list(ids),
        } if all(0 <= value <= 1 for value in (cost, weight, share)):
            return BackendHeat(
                cost=float(cost),
                reason=reason,
                weight=float(weight),
                share=float(share),
                at_limit=at_limit,
                device_ids=tuple(map(str, ids)),
            )
    raise http.HttpError("malformed", url, "the answer is not a cost")
