"""The page, the API and the terminal give one verdict, and take the same names."""

import time

import numpy as np
from playwright.sync_api import expect

from tests.support.exporter import dcgm_text, serving
from tests.support.series import series_of
from tests.support.server import serving_ledger
from thermoledger import api
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.devices import gpu_device, host_device


def test_a_gpu_that_jumps_leads_the_page_and_every_route_takes_its_name(page, tmp_path):
    gpus = [{"GPU_TEMP": 70 - n} for n in range(8)]
    with (
        serving(lambda _: dcgm_text(gpus, "node-1")) as url,
        serving_ledger(tmp_path, "--source", f"scrape:{url}", "--interval", 0.5) as server,
    ):
        page.goto(str(server.base_url))
        expect(page.locator("h1")).to_have_text("No GPU needs attention")
        gpus[7]["GPU_TEMP"] = 98
        expect(page.locator("h1")).to_have_text("1 of 8 GPUs is critical now")
        expect(page.locator(".lead h2")).to_have_text("node-1/gpu7")
        expect(page.locator(".lead")).to_contain_text("at 98 °C now")
        first = server.get("/api/v1/devices").json()["devices"][0]
        assert (first["index"], first["verdict"]["level"]) == (7, "critical")

        name, typo = {"id": "node-1/gpu7"}, {"id": "nod-1/gpu7"}
        assert server.get("/api/v1/device", params=name).json()["id"] == first["id"]
        for route in ("device", "device/days", "diagnosis/device", "events"):
            assert server.get(f"/api/v1/{route}", params=name).is_success
            detail = server.get(f"/api/v1/{route}", params=typo).json()["detail"]
            assert "nearest names are node-1/gpu7" in detail
        asked = {"id": ["node-1/gpu7,node-1/gpu0", "nod-1/gpu2"]}
        ranking = server.get("/api/v1/placement", params=asked).json()["ranking"]
        assert [each["index"] for each in ranking] == [0, 7, None]
        assert "nearest names are node-1/gpu2" in ranking[2]["reason"]
        assert len(server.get("/api/v1/placement?id=node-1").json()["ranking"]) == 8
        event = {"time_s": time.time(), "kind": "gate", "code": "wait", "reason": "Hot."}
        server.post("/api/v1/events", json=event | {"host": "node-1", "device_ids": [name["id"]]})
        for asked, count in ((first["id"], 1), ("node-1", 1), ("node-1/gpu0", 0)):
            found = server.get("/api/v1/events", params={"id": asked, "kind": "gate"}).json()
            assert [each["device_ids"] for each in found["events"]] == [[first["id"]]] * count
        page.goto(f"{server.base_url}/#/device?id=node-1/gpu7")
        expect(page.locator(".summary")).to_contain_text("Critical")
        page.goto("about:blank")


def test_a_hot_board_leads_a_box_whose_one_gpu_is_cool(page, tmp_path):
    time_s = time.time() - 120 * np.arange(30)[::-1]
    with open_ledger(tmp_path) as ledger:
        ledger.add(series_of(time_s, 120, gpu_device(host="box", index=0), die=[60] * 30))
        ledger.add(series_of(time_s, 120, host_device("box"), board=[97] * 30))
    assert api.status(tmp_path)["hosts"][0]["verdict"]["level"] == "critical"
    with serving_ledger(tmp_path) as server:
        page.goto(str(server.base_url))
        expect(page.locator("h1")).to_have_text("1 of 2 devices is critical now")
        expect(page.locator(".lead")).to_contain_text("Its board is at 97 °C now")
        page.goto("about:blank")
