"""Keep this file beside config.yaml, and set its addresses and names."""

from thermoledger.gateways.litellm import HeatFilter

heat_filter = HeatFilter(
    "http://127.0.0.1:9470",
    {
        "http://127.0.0.1:8001/v1": ["node-1"],
        "http://127.0.0.1:8002/v1": ["node-2"],
    },
)
