"""The router's placement policy, for other gateways. It does no I/O: pass in the time.

    placer = Placer(PlacementSettings())
    backends = [placer.add_backend(url, gpu_ids) for url, gpu_ids in engines]
    placer.observe(devices, now_s)  # DeviceHeat records, as GET /api/v1/placement gives them
    backend = placer.choose(backends, request, now_s).backend
    ticket = placer.begin(backend, request, now_s)
    placer.first_token(ticket, now_s)  # for a streamed reply
    placer.finish(ticket, now_s)  # on every exit

A `Placer` is not safe to call from two threads at once.
"""

from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.control.placement.load import Request
from thermoledger.control.placement.placer import Placer
from thermoledger.control.placement.settings import PlacementSettings

__all__ = ["DeviceHeat", "PlacementSettings", "Placer", "Request"]
