"""What a column holds, judged by its name."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from thermoledger.model import channels as ch

# Roles other than channels.
TIME, DATE = "time", "date"
IDENTITY = (INDEX := "index", UUID := "uuid", SERIAL := "serial", BUS := "bus", HOST := "host")
NAME, METRIC, VALUE, UNIT = "name", "metric", "value", "unit"
REASONS, XID = "throttle_reasons", "xid"
LIMITS = (
    *("max_operating_c", "slowdown_c", "shutdown_c"),
    *("memory_max_c", "power_limit_w", "max_clock_mhz"),
)
# Only in what `export` writes.
LEDGER_ID, IDENTIFIED_BY, LABELS, INTERVAL = "ledger_id", "identity", "labels", "interval_s"
IGNORE = "ignore"
MARGIN = "margin"  # a limit, or the distance to one
UNCLEAR = "unclear"  # a temperature or a power, but of what?

HOST_SENSORS = tuple(row.name for row in ch.TABLE if row.of_host)

TEMPERATURE_UNITS = {
    **dict.fromkeys(("c", "celsius", "degc"), (1.0, 0.0)),
    **dict.fromkeys(("f", "fahrenheit", "degf"), (5 / 9, -32 * 5 / 9)),
    **dict.fromkeys(("k", "kelvin"), (1.0, -273.15)),
    **dict.fromkeys(("mc", "millic", "millidegrees", "millicelsius"), (1e-3, 0.0)),
}
SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
    "days": 86400.0,
}
_WATTS = {"w": 1.0, "watt": 1.0, "watts": 1.0, "mw": 1e-3, "uw": 1e-6, "kw": 1e3}
_JOULES = {"j": 1.0, "joules": 1.0, "mj": 1e-3, "uj": 1e-6, "kj": 1e3, "wh": 3600.0, "kwh": 3.6e6}
_MEGAHERTZ = {"mhz": 1.0, "ghz": 1e3, "hz": 1e-6}
_MEGABYTES = {"mib": 1.0, "mb": 1.0, "gib": 1024.0, "gb": 1024.0, "bytes": 2.0**-20}
_PERCENT = {"pct": 1.0, "percent": 1.0, "percentage": 1.0, "ratio": 100.0}
UNITS: dict[str, dict[str, float]] = {
    TIME: SECONDS,
    ch.POWER_W: _WATTS,
    "power_limit_w": _WATTS,
    ch.ENERGY_J: _JOULES,
    ch.SM_CLOCK_MHZ: _MEGAHERTZ,
    "max_clock_mhz": _MEGAHERTZ,
    ch.UTILIZATION_PCT: _PERCENT,
    ch.FAN_PCT: _PERCENT,
    ch.FREE_MEMORY_MB: _MEGABYTES,
    ch.THERMAL_THROTTLE_S: SECONDS,
    ch.POWER_THROTTLE_S: SECONDS,
}

# Each role's names, best first, without filler words and units. Word order does not matter.
# After a colon stands the unit that the name implies.
_NAMES = {
    TIME: "timestamp, time stamp, datetime, date time, ts, epoch time, unix time, unix timestamp, "
    "unix ts, unixtime, unix, wall time, iso time, timestamp iso, iso, local time, "
    "timestamp local, query time, sample time, wall clock, recorded at, collected at, measured at, "
    "sampled at, logged at, created at, time, t, elapsed, elapsed time, relative time, rel time, "
    "t rel, time since start, runtime, uptime, epoch",
    DATE: "date",
    INDEX: "index, idx, id, entity, entity id, device, device id, device index, num, number, "
    "card, local rank",
    UUID: "uuid, device uuid",
    SERIAL: "serial, serial number",
    BUS: "pci bus id, bus id",
    HOST: "hostname, host, host name, node, node name, nodename, node id, machine, server, "
    "instance",
    NAME: "name, model name, product name, model, device name",
    METRIC: "metric, metric name, sensor, sensor name, field, measurement, channel, variable",
    VALUE: "value, reading",
    UNIT: "unit, units",
    ch.POWER_W: "power draw, power, power usage, pwr, board power, power consumption, "
    "power draw average, power average, power avg, power draw instant, power usage instant, "
    "board power draw, socket power, average graphics package power, "
    "socket graphics package power, total board power, chip power draw, chip power, asic power",
    ch.ENERGY_J: "total energy consumption:mj, totec:mj, total energy, energy, energy consumed",
    ch.SM_CLOCK_MHZ: "clocks sm, sm clock, sm clk, smclk, clocks graphics, clocks gr, "
    "graphics clock, pclk, core clock, sclk, clock",
    ch.UTILIZATION_PCT: "utilization, utilisation, util, gputl, usage, use, load, sm util, sm, "
    "core load",
    ch.FAN_RPM: "fan rpm, fan speed rpm",
    ch.FAN_PCT: "fan speed, fan",
    ch.FREE_MEMORY_MB: "memory free, mem free, fb free",
    REASONS: "reasons active, reasons, throttle reason",
    ch.THERMAL_THROTTLE: "reasons sw thermal slowdown, reasons hw thermal slowdown, "
    "sw thermal slowdown, hw thermal slowdown, thermal throttle, thermal throttling, tviol",
    ch.POWER_THROTTLE: "reasons sw power cap, sw power cap, power throttle",
    ch.POWER_BRAKE: "reasons hw power brake slowdown, hw power brake slowdown, power brake",
    XID: "xid errors, xid error, xid, xider",
    ch.THERMAL_THROTTLE_S: "reasons counters sw thermal slowdown:us, "
    "reasons counters hw thermal slowdown:us, thermal violation:ns",
    ch.POWER_THROTTLE_S: "reasons counters sw power cap:us, power violation:ns",
    ch.ECC_CORRECTED: "ecc errors corrected aggregate total, ecc sbe agg total, "
    "ecc errors corrected volatile total, ecc sbe vol total, sbecc",
    ch.ECC_UNCORRECTED: "ecc errors uncorrected aggregate total, ecc dbe agg total, "
    "ecc errors uncorrected volatile total, ecc dbe vol total, dbecc",
    ch.ROWS_REMAPPED_CORRECTABLE: "remapped rows correctable",
    ch.ROWS_REMAPPED_UNCORRECTABLE: "remapped rows uncorrectable",
    ch.NVLINK_CRC: "nvlink crc flit error count total, nvlink crc errors, "
    "nvlink error dl crc, nvlink count rx errors",
    ch.NVLINK_REPLAY: "nvlink replay error count total, nvlink replay errors, "
    "nvlink error dl replay",
    ch.NVLINK_RECOVERY: "nvlink recovery error count total, nvlink recovery errors, "
    "nvlink error dl recovery, nvlink count link recovery events",
    "power_limit_w": "enforced power limit, power limit",
    "max_clock_mhz": "clocks max sm",
}
_FILLER = {"gpu", "nvidia", "smi", "nvml", "dcgm", "fi", "dev", "current", "utc", "amd"}
_TEMPERATURE_WORDS = {"temp", "temps", "temperature", "temperatures", "tmp"}
_TEMPERATURE_FILLER = _TEMPERATURE_WORDS | {"deg", "degree", "degrees", "t"}
_TEMPERATURE_FILLER |= {"sensor", "thermal", "diode", "hottest"}
_MARGIN_WORDS = {"tlimit", "limit", "margin", "headroom", "threshold", "target", "slowdown"}
_MARGIN_WORDS |= {"shutdown", "crit", "critical", "op", "operating", "delta", "setpoint"}
# The first that fits counts: "memory VRM" is a regulator, and "memory junction" is no hotspot.
_PRECEDENCE = {ch.VRM: -1, ch.HOTSPOT: 1, ch.DIE: 2}
_SENSOR_WORDS = {
    name: {name, *ch.BY_NAME[name].aliases}
    for name in sorted(ch.TEMPERATURES, key=lambda name: _PRECEDENCE.get(name, 0))
}
_OTHER_PARTS = {"cpu", "nvme", "ssd", "disk", "psu", "nic", "dimm", "outlet", "exhaust"}
_OTHER_PARTS |= {"out", "return"}  # what leaves a machine follows its load, not its cooling
_OTHER_PARTS -= set(ch.TEMPERATURES)
_STATISTICS = {"min", "max", "avg", "mean", "average", "peak", "std"}
_MEANS = {"avg", "mean", "average"}
_IMPORTANT = re.compile(
    r"\b(?!attempt|templ|tempo)\w*(temp|power|watt)|\b(pwr|tmp|tj|tctl|tdie|hotspot|celsius)\b"
    r"|\w (mw|kw|w|c|degc)$"
)
# With one of these, a column is a setting or a state, and no reading.
_SETTING_WORDS = {"cap", "capping", "management", "state", "mode", "profiles", "smoothing"}
_SETTING_WORDS |= {
    "reasons",
    "throttle",
    "brake",
    "braking",
    "violation",
    "inforom",
} | _MARGIN_WORDS
_SPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\b(gtemp|tmptr|gputemp)\b", "gpu temp"),
        (r"\b(mtemp|mmtmp|memtemp)\b", "memory temp"),
        (r"\b(temp|power)(ave|avg|mean|min|max)\b", r"\1 \2"),
        (r"\bave\b", "avg"),
        (r"\bhot spot\b", "hotspot"),
        (r"\b(system gpu|gpus)\b", "gpu"),
        (r"\btemperatura?\b|\btempérature\b", "temp"),
        (r"^(?:t )?(celsius|fahrenheit|deg [cf])$|^t ([cf])$", r"temp \1\2"),
        (r"\b(clocks? (event|throttle)|throttle) reasons\b", "reasons"),
        (r"\b([mku]) ([wj])\b", r"\1\2"),
        (r"\bm c\b", "mc"),
        (r"\b([mg]) hz\b", r"\1hz"),
        (r"\b([mg])i b\b", r"\1ib"),
        (r"\bk wh\b", "kwh"),
        (r"^sm mhz$", "sm clock mhz"),
        (r"^(watts?|p w)$", "power w"),
        (r"^(seconds|secs?|minutes|hours|ms)$", r"elapsed \1"),
        (r"^(gpu|gpu no)$", "index"),
    )
]
_GPU_NUMBER = re.compile(r"\b(?:gpu|card) (\d{1,5})\b")
_HOST_AND_REST = re.compile(
    r"((?:node|host|server|worker|dgx|spark)[-_]?\d+)[ _./:-]+(.+)", re.IGNORECASE
)


class Owner(NamedTuple):
    """Whose column it is. What is None here, each row says for itself."""

    is_host: bool
    gpu: int | None
    host: str | None
    uuid: str | None = None
    model: str | None = None


@dataclass(frozen=True, slots=True)
class Meaning:
    role: str
    unit: str | None = None
    gpu: int | None = None  # in a wide table, whose column it is
    of_host: bool = False
    rank: int = 0  # of several columns with one role, the lowest wins
    host: str | None = None  # in a wide table of several machines
    uuid: str | None = None
    model: str | None = None
    is_series: bool = False  # several columns may share its role, one after another in time
    is_assumed: bool = False  # its name says whose it is, but not what

    @property
    def owner(self) -> Owner:
        return Owner(self.of_host, self.gpu, self.host, self.uuid, self.model)

    @property
    def is_temperature(self) -> bool:
        return ch.kind(self.role) == "temperature"

    @property
    def is_measured(self) -> bool:
        return self.is_temperature or ch.family(self.role) in _MEASURED


_MEASURED = {*ch.BY_NAME, REASONS, XID} - {ch.LOST}
_BY_WORDS: dict[frozenset[str], list[Meaning]] = {}
for _role, _names in _NAMES.items():
    for _rank, _name in enumerate(_names.split(", ")):
        _words, _, _unit = _name.partition(":")
        _meaning = Meaning(_role, _unit or None, rank=_rank)
        _BY_WORDS.setdefault(frozenset(_words.split()), []).append(_meaning)


def conversion(role: str, unit: str | None) -> tuple[float, float] | None:
    """The scale and offset that bring a unit to the role's own, or None if it does not fit."""
    if unit is None:
        return 1.0, 0.0
    if ch.kind(role) == "temperature" or role.endswith("_c"):
        return TEMPERATURE_UNITS.get(unit)
    scale = UNITS.get(role, {}).get(unit)
    return None if scale is None else (scale, 0.0)


def words_of(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=GPU)(?=[A-Z][a-z])", " ", name).lower()
    spaced = spaced.replace("%", " pct ").replace("℃", " c ").replace("µ", "u")
    text = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced))
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return text


def looks_important(name: str) -> bool:
    """Whether a column looks like a temperature or a power, and so must not be dropped unsaid."""
    text = words_of(name[:200])
    return bool(_IMPORTANT.search(text)) and _SETTING_WORDS.isdisjoint(text.split())


def as_statistic(name: str) -> tuple[str, Meaning] | None:
    """For a name such as `temp_max`: "max" or "mean", and what the rest of it means."""
    words = words_of(name[:200]).split()
    found = [word for word in words if word in _STATISTICS]
    meaning = recognise(" ".join(w for w in words if w not in found)) if len(found) == 1 else None
    return ("mean" if found[0] in _MEANS else found[0], meaning) if meaning else None


def stated_meaning(role: str) -> Meaning | None:
    """What the right side of --column says: a role, or any name that would be recognised."""
    if role in (IGNORE, *_NAMES, *LIMITS, *ch.BY_NAME) or ch.kind(role) == "temperature":
        unit = {ch.ENERGY_J: "j"}.get(role)
        return Meaning(role, unit, of_host=ch.family(role) in HOST_SENSORS, rank=-1)
    meaning = recognise(role) or recognise(f"{role} temp")
    if meaning is None or meaning.role in (MARGIN, UNCLEAR):
        return None
    return replace(meaning, rank=-1)


def with_details_of(name: str, stated: Meaning) -> Meaning:
    """--column gives a role. The unit and the GPU's number in the column's name still hold."""
    text = words_of(name[:200])
    words = text.split()
    if stated.unit in (None, "j") and len(words) > 1 and conversion(stated.role, words[-1]):
        # A lone letter, as in probe_f, need not be a unit.
        is_marked = re.search(r"[\[(°]", name) or _TEMPERATURE_WORDS.intersection(words)
        if is_marked or len(words[-1]) > 1:
            stated = replace(stated, unit=words[-1])
    if stated.gpu is None and stated.is_measured and (numbered := _GPU_NUMBER.search(text)):
        stated = replace(stated, gpu=int(numbered[1]), of_host=False)
    return stated


@lru_cache(maxsize=16384)
def recognise(name: str) -> Meaning | None:
    if name in LIMITS or (name in ch.BY_NAME and name not in (*ch.TEMPERATURES, ch.LOST)):
        return Meaning(name)
    if placed := _HOST_AND_REST.fullmatch(name[:200]):
        meaning = recognise(placed[2])
        if meaning and meaning.is_measured:
            return replace(meaning, host=placed[1])
    text = words_of(name[:200])
    numbered = _GPU_NUMBER.search(text)
    words = _GPU_NUMBER.sub("gpu", text).split()
    gpu = int(numbered[1]) if numbered else None
    meaning = _temperature(words, gpu) or _other(words, gpu)
    if meaning is None and gpu is None and (numbers := re.findall(r"\b\d{1,5}\b", text)):
        # As in temp_0, temp_1, power_0, power_1.
        words.remove(numbers[0])
        meaning = _other(words, int(numbers[0]))
    return meaning


def _other(words: list[str], gpu: int | None) -> Meaning | None:
    key_words = frozenset(words) - _FILLER
    for unit in (None, *sorted(key_words)):
        for meaning in _BY_WORDS.get(key_words - {unit}, ()):
            if conversion(meaning.role, unit) is None:
                continue
            if gpu is not None and not (meaning.is_measured or meaning.role in LIMITS):
                continue
            if meaning.role == ch.ENERGY_J and not (unit or meaning.unit):
                continue  # joules, millijoules and watt-hours are all common
            return replace(meaning, unit=unit or meaning.unit, gpu=gpu)
    return None


def _temperature(words: list[str], gpu: int | None) -> Meaning | None:
    present = set(words)
    unit = next((word for word in words if word in TEMPERATURE_UNITS), None)
    sensor = next((key for key, signs in _SENSOR_WORDS.items() if present & signs), None)
    in_degrees = unit not in (None, "k") and (sensor or "gpu" in present)
    if "tlimit" in present:
        return Meaning(MARGIN)
    if not (present & _TEMPERATURE_WORDS or in_degrees):
        return None
    if present & _MARGIN_WORDS:
        return Meaning(MARGIN)
    known = _FILLER | _TEMPERATURE_FILLER | {unit}
    known = known.union(*_SENSOR_WORDS.values())
    extra = [word for word in words if word not in known]
    if present & _OTHER_PARTS:
        return Meaning(UNCLEAR)
    if sensor in (None, ch.DIE):
        return _die(extra, unit, gpu, names_gpu="gpu" in present)
    if present & _STATISTICS - {"max"}:
        return Meaning(UNCLEAR)
    of_host = sensor in HOST_SENSORS and "gpu" not in present
    part = "_".join(word for word in extra if word != "max")
    return Meaning(f"{sensor}/{part}" if part else str(sensor), unit, gpu, of_host)


def _die(extra: list[str], unit: str | None, gpu: int | None, *, names_gpu: bool) -> Meaning:
    if gpu is None and len(extra) == 1 and extra[0].isdecimal() and len(extra[0]) < 6:
        return Meaning(ch.DIE, unit, int(extra[0]))
    if not extra:
        return Meaning(ch.DIE, unit, gpu, rank=0 if names_gpu else 1)
    return Meaning(UNCLEAR)
