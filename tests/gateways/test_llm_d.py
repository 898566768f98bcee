"""llm-d is not run, so its file is only held to itself and to the gate's manual."""

import yaml

from tests.cluster.rig import DEPLOY
from tests.docs.manual import text_of


def test_the_scorer_reads_the_gates_gauge_from_every_engine():
    config = yaml.safe_load((DEPLOY / "llm-d/heat-plugins.yaml").read_text())
    plugins = {each.get("name", each["type"]): each.get("parameters") for each in config["plugins"]}
    (profile,), (source,) = config["schedulingProfiles"], config["dataLayer"]["sources"]
    used = [each["pluginRef"] for each in (*profile["plugins"], source, *source["extractors"])]
    assert sorted(used) == sorted(plugins)
    for engine in plugins["core-metrics-extractor"]["engineConfigs"]:
        (metric,) = engine["customMetrics"]
        assert metric["attributeKey"] == plugins["heat-scorer"]["attributeKey"]
        assert f"|`{metric['metricSpec']}`|" in text_of("docs/gate.md")
