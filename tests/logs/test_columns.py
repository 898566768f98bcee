import pytest

from tests.support.logs import read, refusal


@pytest.mark.parametrize(
    ("name", "cell", "device", "channel", "value"),
    [
        ("temperature.gpu", "60", "gpu0", "die", 60),
        ("GPU Temperature (°C)", "60 °C", "gpu0", "die", 60),
        ("gpuTempC", "60.5", "gpu0", "die", 60.5),
        ("DCGM_FI_DEV_GPU_TEMP", "60", "gpu0", "die", 60),
        ("temp_f", "167", "gpu0", "die", 75),
        ("temp", "167 F", "gpu0", "die", 75),
        ("temp [K]", "348.15", "gpu0", "die", 75),
        ("gpu3_temp", "60", "gpu3", "die", 60),
        ("system.gpu.3.temp", "60", "gpu3", "die", 60),
        ("node2_gpu3_temp", "60", "node2/gpu3", "die", 60),
        ("GPU 3", "167 °F", "gpu3", "die", 75),
        ("Temperatur [°C]", "60", "gpu0", "die", 60),
        ("T_C", "60", "gpu0", "die", 60),
        ("Temperature (Sensor junction) (C)", "60", "gpu0", "die", 60),
        ("hbm_temp_c", "60", "gpu0", "memory", 60),
        ("GPU Memory Junction Temperature", "60", "gpu0", "memory", 60),
        ("vrm_c", "60", "gpu0", "vrm", 60),
        ("inlet_temp_c", "24", "host:", "inlet", 24),
        ("coolant temp", "30", "host:", "coolant", 30),
        ("thermal_zone0_millic", "61500", "host:", "board", 61.5),
    ],
)
def test_temperatures_are_recognised(save, name, cell, device, channel, value):
    log = read(save(f"t,{name}\n0,{cell}\n"))
    assert log.readings == {(device, channel): [(0, value)]}


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("power_mW", "250500", {"power_w": 250.5}),
        ("power.draw.instant [W]", "250.5 W", {"power_w": 250.5}),
        ("power", '"1,200"', {"power_w": 1200}),
        ("power", '"299,437"', {"power_w": 299.437}),
        ("Power [kW]", "0.25", {"power_w": 250}),
        ("power", "0.25 kW", {"power_w": 250}),
        ("power", "9223372036854775794", {}),
        ("sys_power_w", "2250", {}),
        ("module.power.draw.average [W]", "900 W", {}),
        ("power.limit [W]", "700 W", {}),
        ("utilization.memory [%]", "7 %", {}),
        ("energy_mj", "5000", {"energy_j": 5}),
        ("energy", "5000", {}),
        (
            "clocks_throttle_reasons.active",
            "0x44",
            {"thermal_throttle": 1, "power_throttle": 1, "power_brake": 0},
        ),
        (
            "clocks_event_reasons.active",
            "0x4",
            {"thermal_throttle": 0, "power_throttle": 1, "power_brake": 0},
        ),
        ("clocks_event_reasons.hw_thermal_slowdown", "Active", {"thermal_throttle": 1}),
        ("clocks_event_reasons.sw_power_cap", "Not Active", {"power_throttle": 0}),
        ("clocks_event_reasons_counters.sw_power_cap [us]", "500000 us", {"power_throttle_s": 0.5}),
        ("ecc.errors.corrected.aggregate.total", "3", {"ecc_corrected": 3}),
        ("ecc.errors.corrected.aggregate.total", "2147483634", {}),
        ("temperature.gpu.tlimit", "27", {}),
        ("gpu_temp_slowdown", "89", {}),
        ("cpu_temp", "70", {}),
        ("Board Power Draw [W]", "300", {"power_w": 300}),
    ],
)
def test_other_columns(save, name, cell, expected):
    log = read(save(f"t, temp, {name}\n0, 60, {cell}\n"))
    assert {c: log.values(c)[0] for c in log.channels()} == {"die": 60} | expected


def test_wide_table(save):
    text = "time,gpu0_temp,gpu1_temp,gpu0_power_w,gpu1_power_w\n0,50,60,100,200\n5,51,,101,201\n"
    log = read(save(text), host="a")
    assert log.readings["a/gpu0", "die"] == [(0, 50), (5, 51)]
    assert log.readings["a/gpu1", "die"] == [(0, 60)]
    assert log.values("power_w", "a/gpu1") == [200, 201]


def test_one_metric_a_row(save):
    rows = ["0,0,temperature.gpu,50", "0,0,power.draw,99", "0,1,temperature.gpu,60", "0,0,jobs,3"]
    log = read(save("\n".join(["time,gpu,metric,value", *rows])))
    assert log.readings == {
        ("gpu0", "die"): [(0, 50)],
        ("gpu0", "power_w"): [(0, 99)],
        ("gpu1", "die"): [(0, 60)],
    }


def test_one_sensor_a_row_with_the_hottest_zone_as_board(save, small_buffers):
    rows = [f"{t},zone0,{50 + t % 9}\n{t}.5,zone1,55\n{t},die,70\n" for t in range(300)]
    log = read(save("time,sensor,temp_c\n" + "".join(rows)))
    assert log.values() == [70] * 300
    board = log.values("board", "host:")
    assert board[1:] == [max(55, 50 + half // 2 % 9) for half in range(1, 600)]


def test_only_a_host_sensor_may_lack_an_index(save):
    log = read(save("time,gpu,sensor,temp_c\n0,0,die,60\n0,1,die,61\n0,,inlet,24\n1,,die,99\n"))
    assert (log.values(), log.values("inlet", "host:")) == ([60], [24])
    assert log.notes.skipped[0].endswith(":5: the row does not say which GPU it is")


def test_identity_prefers_the_uuid_and_ignores_a_masked_one(save):
    log = read(
        save(
            "t,hostname,index,uuid,name,power.limit [W],temp\n"
            "0,a,0,GPU-1234,H100,700 W,50\n"
            "0,a,1,GPU-00000000-0000-0000-0000-000000000000,H100,[N/A],51\n"
            "0,a,0,MIG-77,H100,700 W,50\n"
        )
    )
    assert list(log.devices) == ["GPU-1234", "a/gpu1"]
    first = log.devices["GPU-1234"]
    assert (first.host, first.index, first.name, first.limits.power_limit_w) == (
        "a",
        0,
        "H100",
        700,
    )


def test_mig_duplicates_count_once(save):
    rows = [f"{t},GPU-1,{instance},60,300" for t in range(3) for instance in range(7)]
    log = read(save("\n".join(["t,uuid,GPU_I_ID,temp,power", *rows])))
    assert log.values("power_w", "GPU-1") == [300] * 3


def test_mapping_by_name_and_position(save):
    text = "when,karte,t1,t2\n0,1,50,140\n"
    columns = (("When", "time"), ("karte", "index"), ("3", "die"), ("t2", "memory_f"))
    log = read(save(text), columns=columns)
    assert log.readings == {("gpu1", "die"): [(0, 50)], ("gpu1", "memory"): [(0, 60)]}


def test_mapping_mistakes_are_named(save):
    path = save("t,temp\n0,50\n")
    assert "'oven' is not a role" in refusal(path, columns=(("temp", "oven"),))
    assert "no file has a column 'tmep'" in refusal(path, columns=(("tmep", "die"),))


def test_rival_columns_need_a_choice(save):
    path = save("t,gpu_temp,temperature.gpu\n0,50,60\n")
    assert "could both be the die temperature" in refusal(path)
    assert read(path, columns=(("temperature.gpu", "die"),)).values() == [60]


def test_an_unclear_temperature_is_mentioned(save):
    assert "'oil_temp' is not used" in read(save("t,temp,oil_temp\n0,50,60\n")).notes.warnings[0]


def test_several_gpus_without_an_index_are_not_taken_for_one(save):
    rows = [f"{t}.00{gpu},{50 + 9 * gpu}" for t in range(20) for gpu in range(4)]
    assert "4 rows for each moment" in refusal(save("\n".join(["t,temp", *rows])))


def test_row_numbers_are_not_taken_for_gpus(save):
    path = save("index,time,temp\n" + "".join(f"{n},{n * 5},50\n" for n in range(30)))
    assert "seems to number the rows" in refusal(path)
    assert len(read(path, columns=(("index", "ignore"),)).values()) == 30


def test_energy_that_is_not_cumulative_is_left_out(save):
    rows = [f"{t},60,{300 + t % 2}" for t in range(20)]
    assert read(save("\n".join(["t,temp,energy_j", *rows]))).channels() == {"die"}


@pytest.mark.parametrize("name", ["Fan 1 Speed (%)", "coolant_out_c"])
def test_columns_that_make_no_device(save, name):
    assert read(save(f"t,temp,{name}\n0,60,40\n")).readings == {("gpu0", "die"): [(0, 60)]}


def test_a_wide_table_of_several_hosts(save):
    log = read(save("t,node1_gpu0_temp,node2_gpu0_temp,node2_inlet_temp\n0,50,60,24\n"))
    assert log.readings == {
        ("node1/gpu0", "die"): [(0, 50)],
        ("node2/gpu0", "die"): [(0, 60)],
        ("host:node2", "inlet"): [(0, 24)],
    }


def test_mapping_keeps_the_unit_and_gpu_in_the_name(save):
    path = save("Zeit [ms],GPU 1 Kern [°F],GPU 1 Leistung [kW],probe_f\n2000,167,0.3,60\n")
    roles = (("Zeit", "time"), ("2", "die"), ("3", "power_w"), ("probe_f", "die"))
    assert read(path, columns=roles).readings == {
        ("gpu0", "die"): [(2, 60)],
        ("gpu1", "die"): [(2, 75)],
        ("gpu1", "power_w"): [(2, 300)],
    }


def test_unmarked_fahrenheit_is_not_taken_for_celsius(save):
    rows = "".join(f"{t},{(104, 140, 149)[t % 3]}\n" for t in range(12))
    path = save("t,temp\n" + rows)
    assert "--column 'temp'=die_f" in refusal(path)
    assert read(path, columns=(("temp", "die_f"),)).values()[:3] == [40, 60, 65]
    assert read(path, columns=(("temp", "die_c"),)).values()[:3] == [104, 140, 149]
    assert read(save("t,temperature.gpu\n" + rows)).values()[:3] == [104, 140, 149]


def test_training_epochs_are_not_taken_for_seconds(save):
    path = save("epoch,gpu_temp\n1,50\n2,60\n")
    assert "training's epochs" in refusal(path)
    assert read(path, columns=(("epoch", "ignore"),), interval_s=30).times() == [0, 30]
    assert read(save("epoch,gpu_temp\n1776804860,50\n")).times() == [1776804860]


def test_a_table_without_a_header_is_refused_with_flags_that_fit_it(save):
    rows = [f"2026/04/21 20:54:2{s}.000, NVIDIA H100, 0, 90.03 W, 4{s}, 0 %\n" for s in range(5)]
    flags = "--column 1=time --column 2=name --column 3=index --column 4=power_w --column 5=die"
    assert refusal(save("".join(rows))).endswith(flags)
