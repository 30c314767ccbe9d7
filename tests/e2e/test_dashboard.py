"""The Grafana dashboard's queries, against a real Prometheus that scrapes a server."""

import json
import subprocess
import urllib.parse
import urllib.request

import pytest

from harness import HOME, wait_until
from services import await_port, free_ports
from tenancy import configure
from watched import Watched

pytestmark = [pytest.mark.tools, pytest.mark.backends("stand-in")]

DASHBOARD = HOME / "share/grafana-dashboard.json"


def start_prometheus(machine, target_port):
    """Returns a function that gives a query's series."""
    (port,) = free_ports(1)
    job = {"job_name": "resident", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    machine.write("prometheus.yml", json.dumps(config).encode())
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    process = machine.start(
        ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], stderr=subprocess.DEVNULL
    )
    await_port(process, port)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(text):
        url = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        try:
            with direct.open(url) as reply:
                return json.load(reply)["data"]["result"]
        except urllib.error.HTTPError as error:
            if error.code == 503:  # It is still starting.
                return []
            raise

    return query


def test_every_query_gives_data(machine, start_server, make_blob):
    flag, tenant = configure(machine, team={})
    watched = Watched(machine, start_server, flag, "--budget=1GiB")
    watched.server.register("blob", make_blob("blob.bin").path)
    tenant.put("own", b"data")
    query = start_prometheus(machine, watched.port)
    wait_until(lambda: query("rate(resident_loads_total[1m])"), 0.1)

    panels = json.loads(DASHBOARD.read_text())["panels"]
    results = {}
    for panel in panels:
        for target in panel["targets"]:
            text = target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m")
            results[panel["title"]] = series = query(text)
            assert series, text
    (total,) = results["Resident"]
    assert int(total["value"][1]) == sum(d.resident_bytes for d in watched.server.status().devices)
    assert {each["metric"]["dataset"] for each in results["Largest datasets"]} == {"blob", "own"}
