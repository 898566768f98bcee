"""Stands in for any number of dcgm-exporters: /N answers as the 8-GPU node N.

/jump/N makes that node's first GPU read 98 °C, until /jump/N is asked for again.
"""

import asyncio
import functools
import sys
import time

import numpy as np
import uvloop

from benchmarks.fleet_load import (
    GPUS_PER_NODE,
    INTERVAL_S,
    MODEL_NAME,
    PATTERNS,
    gpu,
    pattern_of,
    values_at,
)

JUMP_C = 98
# dcgm-exporter's default counters: those that move here, with their channel and scale...
MOVING_FIELDS = {
    "GPU_TEMP": ("die", 1),
    "MEMORY_TEMP": ("memory", 1),
    "POWER_USAGE": ("power_w", 1),
    "TOTAL_ENERGY_CONSUMPTION": ("energy_j", 1000),
    "GPU_UTIL": ("utilization_pct", 1),
    "SM_CLOCK": ("sm_clock_mhz", 1),
}
# ...and those that stay at 0.
STEADY_FIELDS = (
    "MEM_CLOCK PCIE_REPLAY_COUNTER MEM_COPY_UTIL ENC_UTIL DEC_UTIL XID_ERRORS FB_FREE FB_USED "
    "FB_RESERVED UNCORRECTABLE_REMAPPED_ROWS CORRECTABLE_REMAPPED_ROWS ROW_REMAP_FAILURE "
    "NVLINK_BANDWIDTH_TOTAL VGPU_LICENSE_STATUS"
)


@functools.cache
def page_form(node: int) -> bytes:
    labels = [
        f'gpu="{index}",UUID="{gpu(node, index).id}",pci_bus_id="00000000:{index:02}:00.0",'
        f'device="nvidia{index}",modelName="{MODEL_NAME}",Hostname="node-{node}",'
        'DCGM_FI_DRIVER_VERSION="580.105.05"'
        for index in range(GPUS_PER_NODE)
    ]
    lines = []
    for fields, value in ((MOVING_FIELDS, "%s"), (STEADY_FIELDS.split(), "0")):
        for name in (f"DCGM_FI_DEV_{field}" for field in fields):
            lines += [f"# HELP {name} A counter.", f"# TYPE {name} gauge"]
            lines += [f"{name}{{{own}}} {value}" for own in labels]
    return "\n".join([*lines, ""]).encode()


@functools.lru_cache(maxsize=1)
def printed_values(step: int) -> list[list[bytes]]:
    """By field, then by pattern."""
    by_pattern = [values_at(pattern, np.array([step])) for pattern in range(PATTERNS)]
    return [
        [b"%.15g" % (scale * values[channel][0]) for values in by_pattern]
        for channel, scale in MOVING_FIELDS.values()
    ]


def page(node: int, jumped: bool) -> bytes:
    patterns = [pattern_of(node, index) for index in range(GPUS_PER_NODE)]
    fields = printed_values(int(time.time() // INTERVAL_S))
    values = [field[pattern] for field in fields for pattern in patterns]
    if jumped:
        values[0] = b"%d" % JUMP_C
    return page_form(node) % tuple(values)


class Exporters(asyncio.Protocol):
    def __init__(self, jumped: set[int]) -> None:
        self.jumped = jumped

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        action, _, number = data.split(b" ", 2)[1].rpartition(b"/")
        if action == b"/jump":
            self.jumped ^= {int(number)}
        body = page(int(number), int(number) in self.jumped)
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n"
        self.transport.write(head % len(body) + body)


async def main(port: int, nodes: int) -> None:
    jumped: set[int] = set()
    for node in range(nodes):
        page_form(node)
    server = await asyncio.get_running_loop().create_server(
        lambda: Exporters(jumped), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), int(sys.argv[2])))
