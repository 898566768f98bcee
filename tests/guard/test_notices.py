"""Real guards and servers, through the real Apprise, to a real ntfy."""

import json
import signal
from pathlib import Path

import pytest

from tests.guard.rig import COOL_C, HOT_C, HURRIED
from tests.support.components import require_program
from tests.support.exporter import dcgm_text, serving
from tests.support.processes import eventually, free_port, run_cli, running
from tests.support.server import serving_ledger
from thermoledger.cli.main import main
from thermoledger.net import http
from thermoledger.sources.files import black_box

_UNPACE = "from thermoledger.control.notices import outbox\noutbox.GROUP_S, outbox.BURST = 0.5, 100"
UNPACED = (*HURRIED[:2], _UNPACE + HURRIED[2])
HOST = '[sources]\nhost = "spark-2"\n'


class Ntfy:
    def __init__(self, folder):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"ntfy://{self._address}/s3cret-topic"

    def running(self):
        (self._folder / "ntfy.yml").write_text("visitor-request-limit-burst: 100000\n")
        words = ("--config", self._folder / "ntfy.yml", "--listen-http", self._address)
        return running(require_program("ntfy"), "serve", *words)

    def messages(self):
        content = http.request(f"http://{self._address}/s3cret-topic/json?poll=1")
        return [json.loads(line) for line in content.splitlines()]

    def await_text(self, text):
        def found():
            return [each for each in self.messages() if text in each["title"] + each["message"]]

        return eventually(found, ignoring=http.HttpError)[-1]


@pytest.fixture
def ntfy(tmp_path):
    server = Ntfy(tmp_path)
    with server.running():
        eventually(lambda: server.messages() == [], ignoring=http.HttpError)
        yield server


def test_the_test_command_says_what_happened_and_shows_no_secret(ntfy, capsys):
    closed = f"ntfy://127.0.0.1:{free_port()}/s3cret-topic"
    assert main(["notify", closed, "nonsense://s3cret", ntfy.url]) == 1
    said = capsys.readouterr()
    assert "ntfy://…: the service cannot be reached" in said.err
    assert "not an address that Apprise can use" in said.err
    assert said.out == "Sent a test notice to ntfy://…\n" and "s3cret" not in said.err
    assert ntfy.await_text("arrive here")["title"].startswith("Test from ")


def test_an_episode_a_failed_start_and_their_all_clears_arrive(rig, docker, ntfy):
    flags = "--engine=docker:vllm", f"--notify={ntfy.url}"
    rig.start(*flags, config=HOST, launcher=UNPACED)
    rig.heat(HOT_C)
    alarm = ntfy.await_text("critical begins at 94 °C")
    assert alarm["title"] == "spark-2 is too hot" and "board sensor TSOC" in alarm["message"]
    ntfy.await_text("Stopped the container vllm")
    rig.process.send_signal(signal.SIGHUP)
    rig.await_log("[reloaded]")
    with docker.fault("start.fails"):
        rig.heat(COOL_C)
        ntfy.await_text("peaked at 96 °C")
        ntfy.await_text("to start the container vllm failed")
        ntfy.await_text("has not been put back to work")
    ntfy.await_text("no longer owed")
    assert sum("critical begins" in each["message"] for each in ntfy.messages()) == 1
    # Apprise would bring PyYAML's compiled module with it.
    assert "_yaml" not in Path(f"/proc/{rig.process.pid}/maps").read_text()
    assert "s3cret" not in rig.log() + (rig.state_dir / "guard/notices.json").read_text()


def test_a_lost_peer_and_lost_sensors_arrive_with_their_all_clears(rig, ntfy):
    port, config = free_port(), HOST + "[guard]\npeer_timeout_s = 0.5\nblind_after_s = 0.5\n"
    rig.start(
        f"--peer=http://127.0.0.1:{port}", f"--notify={ntfy.url}", config=config, launcher=UNPACED
    )
    rig.tree.spark(345)
    ntfy.await_text("This box goes on without it")
    ntfy.await_text("No usable reading")
    rig.tree.spark(COOL_C)
    with serving(lambda _: {"state": "normal", "age_s": 0}, port):
        ntfy.await_text("The sensors answer again")
        ntfy.await_text("answers again.")


def cut_power(rig, boot):
    rig.let_polls_pass(3)
    rig.kill()
    now = Path("/proc/sys/kernel/random/boot_id").read_text().strip().encode()
    for segment in black_box.segments(rig.state_dir):
        segment.write_bytes(segment.read_bytes().replace(now, boot))


def test_a_power_off_is_told_after_the_reboot_with_the_alarm_that_never_left(rig, tmp_path):
    ntfy = Ntfy(tmp_path)
    rig.heat(HOT_C)
    rig.start(f"--notify={ntfy.url}", config=HOST, launcher=UNPACED)
    rig.await_log("Cannot send notices to ntfy://…: the service cannot be reached")
    cut_power(rig, b"first")
    rig.heat(COOL_C)
    with ntfy.running():
        rig.start(f"--notify={ntfy.url}", config=HOST, launcher=UNPACED)
        assert "points to heat" in ntfy.await_text("the machine went down")["message"]
        ntfy.await_text("critical begins")
        ntfy.await_text("is back to normal")


def test_report_lists_every_power_off_but_no_crash_or_clean_reboot(rig, capsys):
    rig.heat(HOT_C)
    rig.start(config=HOST)
    cut_power(rig, b"first")
    rig.heat(COOL_C)
    rig.start(config=HOST)
    rig.let_polls_pass(3)
    rig.kill()  # only the guard
    rig.start(config=HOST)
    cut_power(rig, b"second")
    rig.start(config=HOST)
    rig.let_polls_pass(3)
    rig.stop()
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip().encode()
    last = black_box.segments(rig.state_dir)[-1]
    last.write_bytes(last.read_bytes().replace(this_boot, b"third"))

    assert main(["report", str(rig.state_dir), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["power_offs"]
    assert [(each["host"], each["points_to_heat"], each["temperature_c"]) for each in found] == [
        ("spark-2", True, HOT_C),
        ("spark-2", False, COOL_C),
    ]
    assert found[0]["time_s"] < found[0]["back_s"] < found[1]["time_s"]
    assert main(["report", str(rig.state_dir)]) == 0
    assert "Power-offs: 2\n  spark-2 went down at" in capsys.readouterr().out


def test_the_heartbeat_goes_on_through_a_failure_and_hides_its_path(rig):
    calls = []
    with serving(
        lambda call: calls.append(call.path) or (500 if len(calls) < 3 else 200, "")
    ) as url:
        rig.start(f"--heartbeat={url}/s3cret", config="[guard]\nheartbeat_s = 0.1\n")
        rig.await_log("The heartbeat reaches 127.0.0.1 again")
    assert set(calls) == {"/s3cret"} and "s3cret" not in rig.log()
    assert rig.log().count("does not reach 127.0.0.1: answered 500") == 1


def test_a_wrong_address_is_refused_at_start(rig):
    assert "not an address that Apprise can use" in rig.refusal("--notify=ntfy.sh/topic")
    assert (
        "`heartbeat` must be a URL" in run_cli("guard", "--heartbeat=ping", *rig.words()[1:]).stderr
    )


def test_the_server_tells_of_a_silent_box_and_of_an_incident(tmp_path, ntfy):
    gpus, is_up, beats = [{"GPU_TEMP": 50}, {"GPU_TEMP": 50}], {"n1": True, "n2": True}, []
    config = tmp_path / "settings.toml"
    config.write_text("[serve]\nsilent_after_s = 2\n[diagnosis]\nmissing_after_s = 2\n")

    def answer(request):
        host = request.path.strip("/")
        if host == "beat":
            return beats.append(1) or ""
        return dcgm_text(gpus if host == "n1" else gpus[:1], host) if is_up[host] else (503, "")

    with serving(answer) as url:
        words = [word for host in is_up for word in ("--source", f"scrape:{url}/{host}")]
        words += ["--interval=0.2", f"--config={config}", f"--notify={ntfy.url}"]
        with serving_ledger(tmp_path / "state", *words, f"--heartbeat={url}/beat") as server:
            eventually(lambda: beats and len(server.get("/api/v1/devices").json()["devices"]) == 3)
            is_up["n2"], gpus[1] = False, {}
            ntfy.await_text("n2 has sent no reading")
            ntfy.await_text("n1/gpu1")
        with serving_ledger(tmp_path / "state", *words):
            is_up["n2"], gpus[1] = True, {"GPU_TEMP": 50}
            ntfy.await_text("n2 reports again")
            ntfy.await_text("Resolved: ")
    assert sum("n2 has sent no" in each["message"] for each in ntfy.messages()) == 1
