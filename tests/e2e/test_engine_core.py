"""What the engines' plug-ins have in common, under a toy engine. See toy_engine.py."""

import os

import pytest

from harness import Reader, RemoteError, together

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = "import torch; from toy_engine import *"
ALL = 4  # Three layers' weights, and the parameter that the constructor fills.


@pytest.fixture
def folder(pair, tmp_path):
    path = str(tmp_path / "toy model")
    together(pair.readers, "folder = path", path=path)
    pair.first("save_checkpoint(folder)")
    yield path
    together(pair.readers, "OUTSIDE.clear()")


def start(reader, *arguments, **options):
    reader("net = Engine(folder, *arguments, **options)", arguments=arguments, options=options)
    return reader("net.loads, ' '.join(net.messages)")


def private_answer(reader, method):
    return reader("Engine(folder, method, shared=False).answer()", method=method)


@pytest.mark.parametrize("method", ["Plain", "Repacked", "InKernel"])
def test_a_later_engine_reads_no_large_weight(pair, folder, method):
    assert start(pair.first, method)[0] == [True]
    loads, log = start(pair.second, method, batch=2)
    assert (loads, "Resident mapped" in log, "'toy-model-float32-" in log) == ([False], True, True)
    assert pair.second("net.answer()") == private_answer(pair.first, method)
    assert pair.first("net.answer()") == private_answer(pair.second, method)
    assert together(pair.readers, "net.shared_tensors()") == [ALL, ALL]
    assert pair.server.status().lease_count == 2
    assert pair.second("len(net.weight_addresses)") <= 1  # They had no memory of their own.


@pytest.mark.parametrize(
    ("method", "cause", "loads", "shared"),
    [
        ("WithNumber", "layers.0.factor is 0.0 here", [False, True], ALL),
        ("WithCachedTable", "layers.0.factor is 0.0 here", [False, True], ALL),
        ("WithBranch", "layers.0.bias is unset here", [False, True], ALL),
        ("Validating", "the weights are zero", [False, True], ALL),
        ("WithGlobal", "leaves a tensor (torch.float32 [512]) outside the model", [True], ALL),
        ("WithGlobalView", ".weight is kept outside the model", [True], 1),
        ("WithAddress", "quant_method.table holds the address of layers.0.weight", [True], 1),
        ("WithOpaque", "quant_method.handle is a builtins.bytearray", [True], 1),
    ],
)
def test_what_dummies_cannot_confirm_is_read_and_compared(
    pair, folder, method, cause, loads, shared
):
    start(pair.first, method)
    found, log = start(pair.second, method)
    assert (found, cause in log, "after comparing every byte" in log) == (loads, True, True), log
    assert pair.second("net.answer()") == private_answer(pair.first, method)
    assert pair.first("net.answer()") == private_answer(pair.second, method)
    assert together(pair.readers, "net.shared_tensors()") == [shared, shared]
    assert len(set(together(pair.readers, "net.weights._datasets[0].name"))) == 1


def test_other_settings_share_equal_weights_and_other_kernels_do_not(pair, folder):
    def name(reader):
        return reader("net.weights._datasets[0].name")

    start(pair.first, settings={"--kernel": "a"})
    loads, log = start(pair.second, settings={"--kernel": "b"})
    assert (loads, "--kernel is b here, and a in the engine that" in log) == ([True], True)
    assert name(pair.first) == name(pair.second)

    _, log = start(pair.second, "Transposed", settings={"--kernel": "a"})
    assert "quant_method is toy_engine.Transposed here" in log
    assert pair.second("net.answer()") == private_answer(pair.first, "Transposed")
    assert (name(pair.first) != name(pair.second), "Resident stored" in log) == (True, True)
    assert pair.second("net.shared_tensors()") == ALL


def test_a_replaced_checkpoint_is_loaded_again(pair, folder):
    start(pair.first)
    before = os.stat(path := f"{folder}/model.safetensors")
    pair.first("save_checkpoint(folder, seed=1)")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start(pair.second)[0] == [True]
    assert pair.second("net.answer()") == private_answer(pair.first, "Plain")
    assert pair.second("net.answer()") != pair.first("net.answer()")


def test_of_engines_that_start_together_one_reads(pair, folder):
    loads = together(pair.readers, "net = Engine(folder); net.loads")
    assert sorted(loads) == [[False], [True]]


def test_an_engine_sleeps_wakes_and_refuses_updates(pair, folder):
    start(pair.first, "Repacked")
    answer = pair.first("net.answer()")
    assert "suspended" in pair.first("net.weights.suspend(); repr(net.weights._datasets)")
    assert pair.first("net.weights.resume(net.ranks); net.answer()") == answer
    with pytest.raises(RemoteError, match=r"shared with other engines.*without --load-format"):
        pair.first("net.model.load_weights([], 0)")


def test_a_loader_that_reads_the_checkpoint_in_its_own_way_is_refused(pair, folder):
    pair.first("""
        class OwnLoader(Engine):
            def _load(self, intercept):
                return super()._load(lambda _, weights: weights)""")
    with pytest.raises(RemoteError, match="does not read it with its default loader"):
        pair.first("OwnLoader(folder)")
    assert start(pair.second)[0] == [True]


def test_weights_that_do_not_fit_twice_go_through_the_host(pair, folder):
    pair.first(
        """
        from unittest import mock
        with mock.patch("resident.engines._weights._Load._try_to_free", return_value=False):
            net = Engine(folder, "InKernel")"""
    )
    assert "through host memory" in pair.first("net.messages[0]")
    assert pair.first("net.answer()") == private_answer(pair.second, "InKernel")
    assert pair.first("net.shared_tensors()") == ALL


def test_ranks_share_their_own_parts_and_agree(pair, folder, tmp_path):
    for rank, reader in enumerate(pair.readers):
        reader.send(
            "torch.distributed.init_process_group('gloo', store, world_size=2, rank=rank)",
            store=f"file://{tmp_path}/store",
            rank=rank,
        )
    try:
        for reader in pair.readers:
            reader.receive()
        expected = together(pair.readers, "Engine(folder, shared=False).answer()")
        assert expected[0] != expected[1]
        for variable, loads in ("other", [True]), ("net", [False]):
            code = f"{variable} = Engine(folder); {variable}.loads, {variable}.answer()"
            assert together(pair.readers, code) == [[loads, answer] for answer in expected]

        pair.second("resident.remove(net.weights._datasets[0].name)")
        found = together(pair.readers, "w = Engine(folder); w.loads, w.answer()")
        assert found == [[[True], answer] for answer in expected]
        assert "because another rank must" in pair.first("w.messages[0]")

        together(pair.readers, "w.weights.suspend()")
        pair.second("w.weights._datasets[0].close()")  # Its resume will fail.
        pair.second.send("w.weights.resume(w.ranks)")
        with pytest.raises(RemoteError, match="stays asleep: another rank"):
            pair.first("w.weights.resume(w.ranks)")
        with pytest.raises(RemoteError, match="closed"):
            pair.second.receive()
        assert "suspended" in pair.first("repr(w.weights._datasets)")
    finally:
        together(pair.readers, "torch.distributed.destroy_process_group()")


def test_an_engine_outlasts_the_server_and_a_fresh_one_finds_its_weights(
    machine, start_server, state, pair, folder
):
    flag = f"--state-dir={state}"
    server, engines = start_server(flag), [Reader(machine), Reader(machine)]
    together(engines, f"{IMPORTS}; folder = path", path=folder)
    start(engines[0], "Repacked")
    expected = private_answer(pair.first, "Repacked")
    server.kill()
    assert engines[0]("net.answer()") == expected
    engines[0]("net.weights.suspend()")
    start_server(flag).await_leases(1)
    assert start(engines[1], "Repacked")[0] == [False]
    engines[0]("net.weights.resume(net.ranks)")
    assert together(engines, "net.answer()") == [expected] * 2
