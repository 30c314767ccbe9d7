"""`resident run` with no flags. Each program is compared with its own run without Resident."""

import json
import re
import socket
import subprocess
import sys
import urllib.request

import pytest

from harness import HOME, MIB, PATIENCE, wait_until

IMPORTS = "from hub_models import *"

RUN = "resident", "run", "--"
PROGRAMS = "python3", HOME / "tests/support/unedited_programs.py"
APP = HOME / "tests/support/unedited_app.py"
AUTOLOAD = HOME / "python/resident/autoload"
frameworks = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]


def needs_frameworks(test):
    for mark in frameworks:
        test = mark(test)
    return test


def start(machine, *command, **options):
    return machine.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def finish(process):
    """Its last line of output as JSON, and what Resident said."""
    output, errors = process.communicate(timeout=3 * PATIENCE)
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1]), re.findall(r"resident: .*", errors)


def compare(machine, *names):
    """Returns the names of the private weights by their label, and the closing line."""
    plain, shared = (start(machine, *prefix, *PROGRAMS, *names) for prefix in ((), RUN))
    (expected, _), ((results, private), (line,)) = finish(plain)[0], finish(shared)
    assert results == expected
    return private, line


def readers_of_weights(server):
    datasets = server.call("ListDatasets").datasets
    return [one.lease_count for each in datasets for one in each.replicas if each.size > MIB]


@needs_frameworks
@pytest.mark.oldest
def test_results_are_the_same_through_conversions_training_and_writes(pair):
    pair.first("save_llama('small')")
    private, line = compare(pair.machine, "conversions", "training", "writes")
    trained, by_backward = private.pop("train()"), private.pop("backward")
    assert len(trained) == len(by_backward) == 21
    assert private.pop("optimiser") == ["lm_head.weight"]
    assert [name for name in private.pop("adapter") if "lora_" not in name] == []
    assert {label: names for label, names in private.items() if names} == {}
    assert re.match(r"resident: shared small \(2.5 MiB\), .*; not shared: ", line)
    assert "small (2.5 MiB: it is being trained)" in line


@needs_frameworks
def test_diffusers(pair):
    pytest.importorskip("diffusers")
    pair.first("save_diffusion('diffusion')")
    private, line = compare(pair.machine, "diffusion")
    assert private == {"unet": [], "vae": [], "text_encoder": []}
    assert sorted(re.findall(r"(\w+) \(", line)) == ["text_encoder", "unet", "vae"]


@needs_frameworks
@pytest.mark.oldest
def test_timm(pair):
    pytest.importorskip("timm")
    pair.first("import timm; torch.save(timm.create_model('resnet10t').state_dict(), 'resnet.pth')")
    private, line = compare(pair.machine, "vision")
    assert private == {"resnet": [], "not loaded": ["weight", "bias"]}
    assert line == "resident: shared resnet10t (20.7 MiB)"


@pytest.fixture(scope="module")
def expected_answer(_pair):
    _pair.first("save_encoder('encoder')")
    return finish(start(_pair.machine, "python3", APP))[0][1:]


@needs_frameworks
@pytest.mark.parametrize(
    "server",
    [
        "gunicorn --workers=2 --timeout=180 --bind=fd://{} unedited_app:wsgi",
        "uvicorn --workers=2 --timeout-worker-healthcheck=180 --fd={} unedited_app:asgi",
    ],
)
def test_the_workers_of_a_web_server_hold_one_copy_of_each_model(pair, expected_answer, server):
    pytest.importorskip(server.split()[0])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = "python3", "-m", *server.format(listener.fileno()).split()
        process = start(pair.machine, *RUN, *command, pass_fds=[listener.fileno()])
        url, workers = "http://{}:{}".format(*listener.getsockname()), set()

        def both_have_answered():
            with urllib.request.urlopen(url, timeout=3 * PATIENCE) as reply:
                worker, *answer = json.load(reply)
            assert answer == expected_answer
            workers.add(worker)
            return len(workers) == 2

        wait_until(both_have_answered)
        assert readers_of_weights(pair.server) == [2, 2]
        process.terminate()
        (line,) = re.findall(r"resident: .*", process.communicate(timeout=PATIENCE)[1])
    assert line.count("one copy for 2 processes") == 3  # The third is the dense layer.
    assert "not shared" not in line


@needs_frameworks
def test_torchrun_and_a_container_that_only_sets_the_path(pair, expected_answer):
    path = {"PYTHONPATH": AUTOLOAD, "OMP_NUM_THREADS": pair.first("torch.get_num_threads()")}
    torchrun = "python3", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    process = start(pair.machine, *torchrun, "--nproc-per-node=2", APP, environment=path)
    answer, said = finish(process)
    assert answer[1:] == expected_answer
    assert said.count("resident: sharing encoder") == said.count("resident: sharing sentences") == 2


@needs_frameworks
def test_without_a_server_the_program_loads_as_usual(pair, expected_answer):
    absent = {"RESIDENT_SOCKET": pair.machine.directory / "absent"}
    answer, (line,) = finish(start(pair.machine, *RUN, "python3", APP, environment=absent))
    assert answer[1:] == expected_answer
    assert re.match(r"resident: shared nothing; not shared: \w+ \(.*: .*absent", line)


@pytest.mark.backends("host")
def test_other_programs_run_as_usual_with_their_own_sitecustomize(machine):
    machine.write("own/sitecustomize.py", b"import sys; sys.marker = 'ran'")
    code = "import sys, sitecustomize as own; print(sys.marker, own.__file__)"
    code += "; print('resident' in sys.modules)"
    path = {"PYTHONPATH": machine.directory / "own"}
    result = machine.run(*RUN, *RUN, sys.executable, "-c", code, environment=path)
    assert result.stdout == f"ran {machine.directory}/own/sitecustomize.py\nFalse\n"
    assert result.stderr.count("resident: shared nothing; the program loaded no model") == 2
