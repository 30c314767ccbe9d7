"""Eight nodes on a network of their own, which know each other by one DNS name."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from certificates import Authority
from harness import MIB, RemoteError, wait_until
from network import Switch
from nodes import PORT, Nodes
from web_server import WebServer

pytestmark = [pytest.mark.root, pytest.mark.backends("stand-in")]

SIZE = 96 * MIB
WITH_HOSTS = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']


def test_seven_get_one_nodes_dataset_though_a_peer_is_killed_and_a_link_is_cut(
    machine, record_property
):
    switch, data = Switch(machine), random.Random(0).randbytes(SIZE)
    hosts = machine.write(
        "hosts", "".join(f"10.0.0.{n} peers.test\n" for n in range(1, 10)).encode()
    )
    network = {n: switch.plug(n, "200mbit") for n in range(1, 10)}
    nodes = Nodes(machine, [f"node-{n}" for n in network])

    def start(number, **options):
        prefix = [*network[number].prefix, *WITH_HOSTS, hosts]
        cluster = {"address": f"0.0.0.0:{PORT}", "peers": "peers.test"}
        return nodes.start(f"node-{number}", cluster=cluster, prefix=prefix, **options)

    with (
        contextlib.closing(nodes),
        switch.call(lambda: WebServer(switch.address)) as origin,
        ThreadPoolExecutor(8) as pool,
    ):
        first, *others = (start(n, host_only=n % 2 == 0) for n in range(1, 9))
        intruder = start(9, identity=Authority(machine, "other").issue("resident-peer"))
        source = {"url": origin.add("data.bin", data), "access": {"no_proxy": "*"}}
        first.call("Register", name="data", source=source)
        origin.seen.clear()
        killed, cut, *late = others
        for node in (killed, cut):
            node.call("Prefetch", name="data")

        # Three holders have six seats, and give the five who come now at least one each.
        halfway = {number: network[number].sent() + SIZE // 2 for number in (2, 3)}
        reads = [pool.submit(node.read, "data") for node in late]
        wait_until(lambda: all(network[number].sent() > mark for number, mark in halfway.items()))
        killed.kill()
        switch.cut(3)
        assert all(read.result() == data for read in reads)
        failed = {event["node"] for node in late for event in node.events("fetch_failed")}
        assert failed >= {killed.name, cut.name}
        assert all(sum(node.fetched().values()) == SIZE for node in others)  # No byte came twice.
        shares = [sum(node.fetched().get(giver.name, 0) for node in others) for giver in nodes.all]
        record_property("copies given", [round(share / SIZE, 2) for share in shares])
        assert max(shares) < 5 * SIZE
        assert any(first.name not in node.fetched() for node in others)

        assert cut.read("data") == data
        switch.mend(3)
        assert start(2).read("data") == data
        assert not origin.seen

        with pytest.raises(RemoteError, match=r"DATASET_NOT_FOUND.*did not answer"):
            intruder.read("data")
        listed = first.machine.run("resident", "ls", "--cluster").stdout
        assert listed.count(" resident ") == 8
        assert f"10.0.0.9:{PORT} does not answer" in listed
