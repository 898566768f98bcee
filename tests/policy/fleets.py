"""Devices and backends for the tests of placement and cooldowns."""

from collections import Counter

from thermoledger.placement import DeviceHeat, PlacementSettings, Placer, Request


def gpu(name, temperature_c=65.0, **fields):
    """An H100 with a fitted model, in which a long prompt adds about 8 K."""
    usual = {
        "age_s": 0.0,
        "debt_minutes": 0.0,
        "recent_power_w": 500.0,
        "peak_power_w": 700.0,
        "resistances_k_per_w": (0.041, 0.034),
        "time_constants_s": (0.5, 22.0),
    }
    return DeviceHeat(id=name, temperature_c=temperature_c, **usual | fields)


class Pool:
    """A placer with one backend for each device, unless `groups` joins them."""

    def __init__(self, *devices, groups=None, **settings):
        self.placer = Placer(PlacementSettings(**settings))
        groups = groups or {device.id: [device.id] for device in devices}
        self.backends = {name: self.placer.add_backend(name, ids) for name, ids in groups.items()}
        self.placer.observe(devices, 0.0)

    def choose(self, now_s=0.0, **request):
        return self.placer.choose(list(self.backends.values()), Request(**request), now_s)

    def pick(self, now_s=0.0, **request):
        backend = self.choose(now_s, **request).backend
        return backend and backend.name

    def start(self, name, count=1, now_s=0.0, **request):
        backend = self.backends[name]
        return [self.placer.begin(backend, Request(**request), now_s) for _ in range(count)]

    def spread(self, count, now_s=0.0, **request):
        """Where that many requests go, if none of them ends."""
        placed = Counter()
        for _ in range(count):
            name = self.pick(now_s, **request)
            self.start(name, 1, now_s, **request)
            placed[name] += 1
        return placed
