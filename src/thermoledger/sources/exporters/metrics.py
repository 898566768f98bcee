"""Which of the GPU exporters' metrics are readings. Margins (T.Limit) are not listed."""

import functools
from typing import NamedTuple

from thermoledger.model import channels


class Rule(NamedTuple):
    """Where several series give one channel (MIG slices, HBM stacks), the highest counts."""

    channel: str
    scale: float
    bits: int  # if set, the channel is whether any of these bits is
    lowest: float
    highest: float
    zero_counts: bool
    code: int = 0  # if set, the channel is whether the value is this


def _rule(channel: str, scale: float = 1.0, bits: int = 0) -> tuple[Rule]:
    return (Rule(channel, scale, bits, *channels.valid_range(channel)),)


_REASONS = tuple(_rule(flag, bits=bits)[0] for flag, bits in channels.REASON_BITS.items())
_LOST = (_rule(channels.LOST)[0]._replace(code=channels.XID_FALLEN_OFF_BUS),)
# Flit and data errors are counted apart. The data count is read under this prefix, then added.
ADDEND = "+"
_LINK_ERRORS = {
    "CRC_FLIT": channels.NVLINK_CRC,
    "CRC_DATA": ADDEND + channels.NVLINK_CRC,
    "REPLAY": channels.NVLINK_REPLAY,
    "RECOVERY": channels.NVLINK_RECOVERY,
}
_LINKS = {"TOTAL": ""} | {f"L{link}": f"/{link}" for link in range(18)}
ADDENDS = frozenset(ADDEND + channels.NVLINK_CRC + part for part in _LINKS.values())

# DCGM 4.6 renamed many fields, and both names are in use.
_DCGM = {
    "GPU_TEMP": _rule(channels.DIE),
    "GPU_TEMP_CELSIUS": _rule(channels.DIE),
    "MEMORY_TEMP": _rule(channels.MEMORY),
    "MEMORY_TEMP_CELSIUS": _rule(channels.MEMORY),
    "POWER_USAGE": _rule(channels.POWER_W),
    "BOARD_POWER_WATTS": _rule(channels.POWER_W),
    "TOTAL_ENERGY_CONSUMPTION": _rule(channels.ENERGY_J, 1e-3),
    "SM_CLOCK": _rule(channels.SM_CLOCK_MHZ),
    "GPU_UTIL": _rule(channels.UTILIZATION_PCT),
    "GPU_UTIL_RATIO": _rule(channels.UTILIZATION_PCT),  # a percentage, despite its name
    "XID_ERRORS": _LOST,
    "XID_ERROR": _LOST,
    "FAN_SPEED": _rule(channels.FAN_PCT),
    "CLOCKS_EVENT_REASONS": _REASONS,
    "CLOCK_THROTTLE_REASONS": _REASONS,
    "THERMAL_VIOLATION": _rule(channels.THERMAL_THROTTLE_S, 1e-9),
    "POWER_VIOLATION": _rule(channels.POWER_THROTTLE_S, 1e-9),
    "CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS": _rule(channels.THERMAL_THROTTLE_S, 1e-9),
    "CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS": _rule(channels.THERMAL_THROTTLE_S, 1e-9),
    "CLOCKS_EVENT_REASON_SW_POWER_CAP_NS": _rule(channels.POWER_THROTTLE_S, 1e-9),
    "ECC_SBE_VOL_TOTAL": _rule(channels.ECC_CORRECTED),
    "ECC_SBE_AGG_TOTAL": _rule(channels.ECC_CORRECTED),
    "ECC_DBE_VOL_TOTAL": _rule(channels.ECC_UNCORRECTED),
    "ECC_DBE_AGG_TOTAL": _rule(channels.ECC_UNCORRECTED),
    "CORRECTABLE_REMAPPED_ROWS": _rule(channels.ROWS_REMAPPED_CORRECTABLE),
    "UNCORRECTABLE_REMAPPED_ROWS": _rule(channels.ROWS_REMAPPED_UNCORRECTABLE),
    "ROW_REMAP_CORRECTABLE_TOTAL": _rule(channels.ROWS_REMAPPED_CORRECTABLE),
    "ROW_REMAP_UNCORRECTABLE_TOTAL": _rule(channels.ROWS_REMAPPED_UNCORRECTABLE),
    **{
        name: _rule(channel + part)
        for error, channel in _LINK_ERRORS.items()
        for link, part in _LINKS.items()
        for name in (
            f"NVLINK_{error}_ERROR_COUNT_{link}",
            f"NVLINK_{error}_ERROR_{link}_TOTAL" if part else f"NVLINK_{error}_ERROR_TOTAL",
        )
    },
    # Hopper's link counters.
    "NVLINK_ERROR_DL_CRC": _rule(channels.NVLINK_CRC),
    "NVLINK_CRC_ERROR_TOTAL": _rule(channels.NVLINK_CRC),
    "NVLINK_ERROR_DL_REPLAY": _rule(channels.NVLINK_REPLAY),
    "NVLINK_REPLAY_TOTAL": _rule(channels.NVLINK_REPLAY),
    "NVLINK_ERROR_DL_RECOVERY": _rule(channels.NVLINK_RECOVERY),
    "NVLINK_RECOVERY_TOTAL": _rule(channels.NVLINK_RECOVERY),
    # Blackwell counts bad packets and recoveries, and no replays.
    "NVLINK_COUNT_RX_ERRORS": _rule(channels.NVLINK_CRC),
    "NVLINK_RX_ERROR_TOTAL": _rule(channels.NVLINK_CRC),
    "NVLINK_COUNT_LINK_RECOVERY_EVENTS": _rule(channels.NVLINK_RECOVERY),
    "NVLINK_RECOVERY_EVENT_TOTAL": _rule(channels.NVLINK_RECOVERY),
}
_NVIDIA_SMI = {
    "temperature_gpu": _rule(channels.DIE),
    "temperature_memory": _rule(channels.MEMORY),
    "power_draw_watts": _rule(channels.POWER_W),
    "clocks_current_sm_clock_hz": _rule(channels.SM_CLOCK_MHZ, 1e-6),
    "utilization_gpu_ratio": _rule(channels.UTILIZATION_PCT, 100),
    "fan_speed_ratio": _rule(channels.FAN_PCT, 100),
    "clocks_event_reasons_active": _REASONS,
    "clocks_throttle_reasons_active": _REASONS,
    **{
        f"clocks_event_reasons_counters_{cause}_seconds": _rule(channel)
        for cause, channel in (
            ("sw_thermal_slowdown", channels.THERMAL_THROTTLE_S),
            ("hw_thermal_slowdown", channels.THERMAL_THROTTLE_S),
            ("sw_power_cap", channels.POWER_THROTTLE_S),
        )
    },
    "ecc_errors_corrected_aggregate_total": _rule(channels.ECC_CORRECTED),
    "ecc_errors_uncorrected_aggregate_total": _rule(channels.ECC_UNCORRECTED),
    "remapped_rows_correctable": _rule(channels.ROWS_REMAPPED_CORRECTABLE),
    "remapped_rows_uncorrectable": _rule(channels.ROWS_REMAPPED_UNCORRECTABLE),
}
_TELEGRAF = {
    "power_draw": _rule(channels.POWER_W),
    "utilization_gpu": _rule(channels.UTILIZATION_PCT),
    "fan_speed": _rule(channels.FAN_PCT),
    "clocks_current_sm": _rule(channels.SM_CLOCK_MHZ),
}
_JOBSTATS = {
    "nvidia_gpu_temperature_celsius": _rule(channels.DIE),
    "nvidia_gpu_power_usage_milliwatts": _rule(channels.POWER_W, 1e-3),
    "nvidia_gpu_duty_cycle": _rule(channels.UTILIZATION_PCT),
}
_AMD = {
    "gpu_edge_temperature": _rule(channels.DIE),
    "gpu_junction_temperature": _rule(channels.HOTSPOT),
    "gpu_memory_temperature": _rule(channels.MEMORY),
    "gpu_hbm_temperature": _rule(channels.MEMORY),
    "gpu_power_usage": _rule(channels.POWER_W),
    "gpu_package_power": _rule(channels.POWER_W),
    "gpu_energy_consumed": _rule(channels.ENERGY_J, 1e-6),
    "gpu_gfx_activity": _rule(channels.UTILIZATION_PCT),
    "gpu_ecc_correct_total": _rule(channels.ECC_CORRECTED),
    "gpu_ecc_uncorrect_total": _rule(channels.ECC_UNCORRECTED),
}

DCGM_PREFIX = "DCGM_FI_DEV_"
NVIDIA_SMI_PREFIX = "nvidia_smi_"
# Holds no value. Its labels give the index and the name that this exporter's other series lack.
GPU_INFO = "nvidia_smi_gpu_info"
JOB_ID = "nvidia_gpu_jobId"  # jobstats gives the Slurm job as this metric's value
RULES: dict[str, tuple[Rule, ...]] = {
    **_JOBSTATS,
    **{DCGM_PREFIX + name: rules for name, rules in _DCGM.items()},
    **{NVIDIA_SMI_PREFIX + name: rules for name, rules in (_NVIDIA_SMI | _TELEGRAF).items()},
    **{prefix + name: rules for name, rules in _AMD.items() for prefix in ("", "amd_")},
}


def has_die_temperature(metric: str) -> bool:
    return any(rule.channel in (channels.DIE, channels.HOTSPOT) for rule in rules_for(metric))


@functools.lru_cache(maxsize=8192)
def rules_for(metric: str) -> tuple[Rule, ...]:
    if metric in RULES:
        return RULES[metric]
    if metric.startswith((DCGM_PREFIX, NVIDIA_SMI_PREFIX)):
        return ()
    # AMD's exporter takes any prefix.
    return next((rules for name, rules in _AMD.items() if metric.endswith("_" + name)), ())
