"""The metrics, the log, and the alerting rules."""

import json
import re

import pytest

from harness import HOME, MIB, Reader, RemoteError, together, wait_until
from watched import Watched

ALERTS = HOME / "deploy/helm/resident/alerts.yaml"


@pytest.fixture
def troubled(machine, start_server, make_blob):
    """It has a dataset that is resident, one that is missing, and then a bad edit."""
    text = f"datasets: {{good: {make_blob('a.bin').path}, missing: /missing}}"
    config = machine.write("config.yaml", text.encode())
    watched = Watched(machine, start_server, "--config", config)
    machine.write("config.yaml", b"oops: 1")
    wait_until(lambda: watched.events("config_refused") and watched.events("registered"))
    watched.server.call("Acquire", name="good")
    return watched


def test_metrics_and_log_follow_a_datasets_life(machine, start_server, make_blob):
    watched = Watched(machine, start_server)
    server, blob = watched.server, make_blob("blob.bin", size=8 * MIB)
    server.register("blob", blob.path)
    readers = [Reader(machine) for _ in range(3)]
    together(readers, "data = resident.open('blob')")
    with pytest.raises(RemoteError):
        server.call("Evict", name="blob")

    device = f'device="{server.device}"'
    expected = {
        f"resident_memory_bytes{{{device}}}": 8 * MIB,
        f"resident_saved_bytes{{{device}}}": 16 * MIB,
        f"resident_leases{{{device}}}": 3,
        f'resident_dataset_leases{{dataset="blob",{device}}}': 3,
        'resident_loads_total{result="loaded"}': 1,
        'resident_loads_total{result="failed"}': 0,
        "resident_loaded_bytes_total": 8 * MIB,
        "resident_load_duration_seconds_count": 1,
        'resident_request_duration_seconds_count{method="Acquire"}': 3,
        'resident_request_errors_total{reason="REPLICA_IN_USE"}': 1,
        "resident_ready": 1,
    }
    wait_until(lambda: watched.metrics().items() >= expected.items())

    together(readers, "data.close()")
    server.call("Evict", name="blob")
    metrics = watched.metrics()
    assert metrics['resident_evictions_total{cause="evicted"}'] == 1
    assert metrics[f"resident_memory_bytes{{{device}}}"] == 0
    about = {"dataset": "blob", "device": server.device, "bytes": 8 * MIB}
    assert watched.events("loaded")[0].items() >= about.items()
    assert watched.events("freed")[0].items() >= (about | {"cause": "evicted"}).items()
    assert watched.events("call_failed")[0]["reason"] == "REPLICA_IN_USE"


@pytest.mark.backends("host")
def test_each_way_to_be_freed_has_its_cause(machine, start_server, make_blob):
    watched = Watched(machine, start_server, "--idle-timeout=0")
    server, blob = watched.server, make_blob("blob.bin")
    server.register("idle", blob.path)
    wait_until(lambda: watched.events("freed"))
    server.register("removed", make_blob("other.bin", seed=1).path, pinned=True)
    server.call("Unregister", name="removed")
    lease = server.call("Acquire", name="built", key="key").lease
    server.call("Allocate", lease_id=lease.id, tensors=[{"name": "t", "dtype": "U8", "shape": [1]}])
    server.call("Release", lease_id=lease.id)
    lease = server.call("Acquire", name="sealed", publish=True).lease
    server.call("Allocate", lease_id=lease.id)
    server.call("Seal", lease_id=lease.id)
    assert [event["cause"] for event in watched.events("freed")] == ["idle", "unnamed", "abandoned"]


@pytest.mark.backends("host")
def test_a_users_text_stays_one_field_of_one_line(machine, start_server, make_blob):
    watched = Watched(machine, start_server)
    watched.server.register("blob", make_blob('a\n{"event": "é"}\x1b.bin').path)
    (event,) = watched.events("registered")
    assert event["source"].endswith(r'/a\x0a{"event": "é"}\x1b.bin')


@pytest.mark.backends("host")
def test_trouble_with_the_configuration_shows(troubled):
    metrics = troubled.metrics()
    assert (metrics["resident_ready"], metrics["resident_config_valid"]) == (0, 0)
    labels = 'dataset="missing",lazy="false",reason="SOURCE_NOT_FOUND"'
    assert metrics[f"resident_dataset_pending{{{labels}}}"] == 1
    assert [event["dataset"] for event in troubled.events("declaration_failed")] == ["missing"]
    assert not troubled.events("ready")


@pytest.mark.backends("host")
def test_a_port_in_use_is_one_line(machine, start_server):
    taken = f"--metrics-address=127.0.0.1:{Watched(machine, start_server).port}"
    result = machine.run("residentd", "--socket=other", taken, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot serve metrics" in result.stderr


@pytest.mark.tools
@pytest.mark.backends("stand-in")
def test_promtool_accepts_the_metrics_and_the_rules_use_only_those(machine, troubled):
    page = troubled.page()
    own = [line for line in page.splitlines() if "resident_" in line]
    with open(machine.write("metrics", "\n".join([*own, ""]).encode())) as file:
        machine.run("promtool", "check", "metrics", stdin=file)
    machine.run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    absent = set(re.findall(r"resident_\w+", ALERTS.read_text())) - set(re.findall(r"\w+", page))
    assert absent == {"resident_kubernetes_connected"}  # test_datasets.py checks that one.


@pytest.mark.tools
@pytest.mark.backends("stand-in")
def test_each_alert_fires_on_its_trouble_and_none_on_a_healthy_server(machine, troubled):
    steady, step = "1+0x70", "0+0x58 1+0x10"
    pending = 'resident_dataset_pending{dataset="a",lazy="false",reason="%s"}'
    errors = 'resident_request_errors_total{reason="%s"}'
    troubles = {
        "ResidentDown": ('up{job="resident"}', "0+0x70"),
        "ResidentDatasetFailing": (pending % "SOURCE_NOT_FOUND", steady),
        "ResidentDatasetSlow": (pending % "LOADING", steady),
        "ResidentConfigRefused": ("resident_config_valid", "0+0x70"),
        "ResidentOutOfMemory": (errors % "OUT_OF_MEMORY", step),
        "ResidentInternalErrors": (errors % "DRIVER_FAILED", step),
        "ResidentReplicaDamaged": ("resident_damaged_replicas", steady),
        "ResidentPeerDown": ('resident_peers{state="down"}', steady),
        "ResidentKubernetesUnreachable": ("resident_kubernetes_connected", "0+0x70"),
        "ResidentReloading": ('resident_evictions_total{cause="idle"}', "0+1x70"),
    }
    assert set(troubles) == set(re.findall(r"alert: (\w+)", ALERTS.read_text()))

    def case(series, firing):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series],
            "promql_expr_test": [{"expr": query, "eval_time": "62m", "exp_samples": samples}],
        }

    real = troubled.metrics() | {"resident_config_valid": 1, 'up{job="resident"}': 1}
    healthy = [(name, f"{value}+0x70") for name, value in real.items() if "pending" not in name]
    cases = [case([series], [name]) for name, series in troubles.items()] + [case(healthy, [])]
    tests = json.dumps({"rule_files": [str(ALERTS)], "tests": cases})
    machine.run("promtool", "test", "rules", machine.write("tests.yaml", tests.encode()))
