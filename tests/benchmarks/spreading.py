"""A Dataset spreads over many real servers on one machine, with a real control plane."""

import collections
import contextlib
import json
import random
import time
from statistics import fmean, median

from cluster import Cluster
from harness import MIB, Reader, stopped, wait_until
from node_service import RECORDS, NodeService, bytes_served, datasets_in
from nodes import Node
from web_server import WebServer
from workload import alternating, cpu_seconds

SIZES = (10, 30, 100)
DATA_SIZE = 16 * MIB
TRIALS = 3
TENANT, NAMESPACE = "research", "training"
NODE_NAME = "authentication.kubernetes.io/node-name"


def kubernetes(machine, server, report):
    with WebServer() as origin:
        tenants = {TENANT: {"namespaces": [NAMESPACE], "urls": [origin.url]}}
        with NodeService(Cluster(machine), tenants) as service:
            rows = {False: [], True: []}
            for count in SIZES:
                service.add_nodes(count - len(service.servers))
                for with_faults, found in rows.items():
                    trials = [spread(service, origin, with_faults) for _ in range(TRIALS)]
                    found.append({key: median(t[key] for t in trials) for key in trials[0]})
                    found[-1]["origin reads"] = max(t["origin reads"] for t in trials)
            report.table(f"Spreading {DATA_SIZE // MIB} MiB", rows[False])
            report.table("The same, while a tenth are killed and a tenth frozen", rows[True])
            for row in rows[True]:
                what = f"Reads of the origin for {row['nodes']} nodes"
                report.target(what, row["origin reads"], at_most=1.1)
            warm_open(service, origin, server, report)
            staleness(service, report)
            idle(service, report)


def spread(service, origin, with_faults):
    """Applies a Dataset, checks it on every node, and deletes it."""
    name, nodes = f"data-{len(origin.files)}", set(service.servers)
    seeded = random.Random(name)
    data = seeded.randbytes(DATA_SIZE)
    victims = seeded.sample(sorted(nodes), 2 * (len(nodes) // 10) if with_faults else 0)
    killed, frozen = victims[::2], victims[1::2]
    earlier, start = len(service.cluster.requests()), time.perf_counter()

    service.declare(NAMESPACE, name, source=origin.add(name, data))
    label = service.await_status(NAMESPACE, name, version=1)["nodeLabel"]
    with contextlib.ExitStack() as stack:  # Nothing tells Kubernetes of the failures.
        if with_faults:
            wait_until(lambda: len(service.nodes_with(label)) >= len(nodes) // 4, 0.1)
        for node in killed:
            service.servers[node].kill()
        for node in frozen:
            stack.enter_context(stopped(service.servers[node].process))
        wait_until(lambda: service.nodes_with(label) >= nodes - set(victims), 0.2)
        seconds = time.perf_counter() - start
        requests = [r for r in service.cluster.requests()[earlier:] if r["verb"] != "watch"]
        depth = depth_of(service, name)

    for node in killed:
        service.start(node)
    for node in nodes:
        assert service.caller(node, TENANT).read(name) == data
    service.await_status(NAMESPACE, name, reason="Ready", readyNodes=len(nodes))
    records = service.cluster.call("GET", RECORDS)["items"]
    service.cluster.call("DELETE", f"{datasets_in(NAMESPACE)}/{name}")
    wait_until(lambda: not service.nodes_with(label), 0.2)

    by_node = collections.Counter(
        r["user"].get("extra", {}).get(NODE_NAME, [""])[0] for r in requests
    )
    writes = [r["objectRef"]["resource"] for r in requests if r["verb"] not in ("get", "list")]
    return {
        "nodes": len(nodes),
        "seconds": seconds,
        "depth": depth,
        "origin reads": bytes_served(origin, name) / DATA_SIZE,
        "requests a node": fmean(by_node[node] for node in nodes),
        "the most": max(by_node[node] for node in nodes),
        "the controller's": by_node[""],
        "record writes": writes.count("datasetrecords"),
        "Lease writes": writes.count("leases"),
        "record bytes": max(len(json.dumps(each, separators=",:")) for each in records),
    }


def depth_of(service, name):
    """The longest chain of transfers from the node that read the origin."""
    parents = {
        node: event["node"]
        for node, server in service.servers.items()
        for event in server.events("fetched")
        if event["dataset"] == name
    }

    def depth(node):
        return 1 + depth(parents[node]) if node in parents else 0

    return max(map(depth, parents))


OPEN = """
    import time
    time.sleep(0.001)
    start = time.perf_counter()
    resident.open("warm").close()
    time.perf_counter() - start"""


def warm_open(service, origin, alone, report):
    url = origin.add("warm", bytes(MIB))
    alone.register("warm", url)
    service.declare(NAMESPACE, "warm", source=url)
    service.await_status(NAMESPACE, "warm", reason="Ready")
    tenants = {TENANT: {"socket": TENANT, "urls": [origin.url]}}
    with_tenant = Node(alone.machine, "alone", {"tenants": tenants})
    with_tenant.tenant(TENANT).register("warm", url)
    readers = {
        "single": Reader(alone.machine),
        "single, with a tenant": service.reader("alone", TENANT),
        "clustered": service.reader("n0", TENANT),
    }
    found = alternating(1000, **{way: lambda r=reader: r(OPEN) for way, reader in readers.items()})
    times = {way: median(seconds) * 1e3 for way, seconds in found.items()}
    rows = [{"server": way, "median ms": ms} for way, ms in times.items()]
    report.table("Opening and closing 1 MiB from Python", rows)
    ratio = times["clustered"] / times["single"]
    report.target("A warm open, of a single node's time", ratio, at_most=1.2)


PUBLISH = """
    import numpy, time
    resident.publish("table", numpy.array([number])).close()
    time.monotonic()"""
AWAIT = """
    import time
    def latest():
        with resident.open("table") as table:
            return int(table["data"].numpy()[0])
    while latest() != number:
        time.sleep(0.002)
    time.monotonic()"""


def staleness(service, report):
    publisher, reader = service.reader("n1", TENANT), service.reader("n2", TENANT)
    publisher(PUBLISH, number=0)
    time.sleep(2)
    lags = []
    for number in range(1, 31):
        reader.send(AWAIT, number=number)
        published = publisher(PUBLISH, number=number)
        lags.append((reader.receive() - published) * 1e3)
        time.sleep(0.5)
    row = {"nodes": len(service.servers), "median ms": median(lags), "slowest ms": max(lags)}
    report.table("From a publish until another node opens that version", [row])


def idle(service, report):
    def used():
        cpu = sum(cpu_seconds(server.process) for server in service.servers.values())
        return len(service.cluster.requests()), cpu

    time.sleep(10)
    before = used()
    time.sleep(60)
    requests, cpu = (
        (now - then) / len(service.servers) for now, then in zip(used(), before, strict=True)
    )
    report.table("An idle minute, for each node", [{"requests": requests, "CPU seconds": cpu}])
