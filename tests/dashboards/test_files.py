"""The dashboards, the rules and their documentation agree with each other and with their source."""

import json
import re
from pathlib import Path

import yaml

from dashboards import generate
from tests.support.prometheus import DASHBOARDS, panels, promtool

CASES = Path(__file__).with_name("alerts.test.yml")


def test_the_committed_json_is_current():
    committed = {file.name: file.read_text() for file in generate.FOLDER.iterdir()}
    assert committed == generate.files(), "run `python -m dashboards.generate`"


def test_each_panel_has_a_unit_and_says_what_bad_looks_like():
    assert len(panels()) > 30
    for panel in panels():
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert re.search(r"\w.*\. Bad: .+\.$", panel["description"]), panel["title"]


def test_panels_tile_each_page():
    for text in generate.files().values():
        boxes = [panel["gridPos"] for panel in json.loads(text)["panels"]]
        cells = [
            (box["y"] + y, box["x"] + x)
            for box in boxes
            for y in range(box["h"])
            for x in range(box["w"])
        ]
        assert sorted(cells) == [(y, x) for y in range(len(cells) // 24) for x in range(24)]


def test_the_configuration_and_the_rules_pass_promtool():
    promtool("check", "config", DASHBOARDS / "prometheus/prometheus.yml")
    promtool("test", "rules", CASES)


def test_each_alert_has_a_case_and_an_entry():
    [group] = yaml.safe_load((DASHBOARDS / "prometheus/alerts.yml").read_text())["groups"]
    alerts = {rule["alert"] for rule in group["rules"]}
    cases = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == alerts
    manual = (DASHBOARDS.parent / "docs/operations.md").read_text()
    assert set(re.findall(r"(?m)^\| `(Mesh\w+)` \|", manual)) == alerts
