import pytest

from thermoledger.cli.main import main

KUBERNETES = '[kubernetes]\nurl = "http://127.0.0.1:1"\n'
SMG = '[[gateways.smg]]\nurl = "http://127.0.0.1:1"\n'


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("[alertmanager]\n", "urls"),
        ('[alertmanager]\nurls = ["alerts:9093"]', "is not a URL"),
        ('[alertmanager]\nurls = ["http://127.0.0.1:1"]\nlabels = {kind = "x"}', "'kind'"),
        ('[haproxy]\nlisten = "0.0.0.0:0"', "needs a token"),
        ("[haproxy]\nmax_share = 50", "max_share"),
        ("[gateways.dynamo]", "`workers` or `services`"),
        ("[gateways.smg]", "Expected `array`"),
        (SMG + 'workers = {"http://u:p@a" = ["n"]}', "no login"),
        (SMG + 'workers = {"http://a" = []}', "workers"),
        (SMG + 'workers = {"http://a" = ["n"]}\napi_key_env = "ABSENT"', "ABSENT"),
        (SMG + 'services = [{namespace = "a", name = "b"}]', "[kubernetes]"),
        (2 * (SMG + 'workers = {"http://a" = ["n"]}\n'), "the same `url`"),
        ('[gateways.dynamo]\nworkers = {"tcp://a" = ["n"]}', "is not a URL"),
        ('[gateways.dynamo]\nkeep_taints = {"http://a" = ["t"]}', "not among"),
        ("[kubernetes]\n", "url"),
        (KUBERNETES + "max_share = nan", "max_share"),
        (KUBERNETES + 'findings = ["hot"]', "findings"),
        (KUBERNETES + 'token_file = "absent"', "absent"),
        (KUBERNETES + 'ca_file = "settings.toml"', "not a PEM"),
        (KUBERNETES + 'exporters = [{namespace = "a/b", name = "c"}]', "namespace"),
        ("[slurm]\n", "conf"),
        ('[slurm]\nconf = "absent"\nscontrol = "true"', "is not a file"),
        ('[slurm]\nconf = "settings.toml"\nscontrol = "absent"', "'absent'"),
        ('[slurm]\nconf = "settings.toml"\ndrain_s = 60', "drain_s"),
    ],
)
def test_the_server_refuses_to_start_with_a_mistake(settings, named, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    (tmp_path / "settings.toml").write_text(settings)
    flags = ["--config=settings.toml", "--listen=127.0.0.1:0", f"--source=sysfs:{tmp_path}"]
    assert main(["serve", *flags]) == 1
    assert named in capsys.readouterr().err


def test_the_command_needs_to_be_told_of_a_scheduler(capsys):
    assert main(["cluster", "undo"]) == 1
    assert "--config" in capsys.readouterr().err
