"""The plug-ins against the engines' own classes, on the CPU. See tests/engines/run.sh."""

import contextlib
import os
import re
import sys
from pathlib import Path

import pytest

from harness import Machine, Reader, RemoteError, Server, together

pytestmark = [pytest.mark.engines, pytest.mark.backends("host")]

INSTALLED = sorted(Path(sys.prefix, "engines").glob("*"))
START = """
    vars(gpu).update(memory)
    engine = Engine(model, load_format)
    engine.kv_bytes"""


class Engines:
    """Two fresh processes. Importing an engine is slow, so the tests share them."""

    def __init__(self, machine, packages):
        self.name, self.server = packages.name.partition("-")[0], Server(machine)
        environment = {"PYTHONPATH": f"{packages}:{os.environ['PYTHONPATH']}"}
        environment |= {"HOME": machine.directory, "HF_HUB_OFFLINE": 1, "READER_IS_NOISY": 1}
        self.first, self.log = Reader(machine, environment=environment), machine.directory / "log"
        with self.log.open("w") as log:
            self.later = Reader(machine, environment=environment, stderr=log)
        model = str(machine.directory / "tiny")
        code = f"from {self.name}_on_cpu import *; from counted_gpu import gpu"
        together([self.first, self.later], code, model=model)
        self.first("import checkpoints; checkpoints.llama(model, 'tiny')")

        self.start(self.first, "auto")
        self.expected = self.first("engine.answer()")
        self.start(self.first, "resident")
        (self.dataset,) = self.server.call("ListDatasets").datasets

    @staticmethod
    def start(reader, load_format, **memory):
        memory = {"used": 0, "growth_in_load": 0, "growth_in_profile": 0} | memory
        return reader(START, memory=memory, load_format=load_format)


@pytest.fixture(scope="module", params=INSTALLED, ids=lambda path: path.name)
def engines(request):
    with contextlib.closing(Machine("host")) as machine:
        yield Engines(machine, request.param)


@pytest.fixture
def vllm(engines):
    if engines.name != "vllm":
        pytest.skip("it is about vLLM")
    return engines


def test_a_later_engine_is_the_stock_one_with_shared_weights(engines):
    size, later = engines.dataset.size, engines.later
    later(
        "os.symlink(model, 'current'); model = 'current/'"
    )  # It is another path to the same files.
    stock_bytes = engines.start(later, "auto", growth_in_load=size)
    assert engines.start(later, "resident", used=size) == pytest.approx(stock_bytes, abs=4096)
    assert re.search(
        rf"mapped 0.01 GiB .* '{engines.name}-llama-bfloat16-.* no large", engines.log.read_text()
    )
    assert later("engine.answer()") == engines.first("engine.answer()") == engines.expected
    assert engines.server.names() == [engines.dataset.name]

    private = "max(each.nbytes for each in engine.model.parameters() if is_private(each))"
    later(
        """
        ranges = [[int(end, 16) for end in line.split()[0].split("-")]
                  for line in open("/proc/self/maps") if "memfd:resident" in line]
        is_private = lambda tensor: not any(a <= tensor.data_ptr() < b for a, b in ranges)"""
    )
    assert later(private) == 1024  # That is a norm's weight.


def test_sleep_suspends_the_weights_and_an_update_is_refused(engines):
    engines.first(
        """
        from unittest import mock
        def calls(name, action):
            real = getattr(resident.Dataset, name)
            with mock.patch.object(resident.Dataset, name, autospec=True, side_effect=real) as spy:
                action()
            return spy.call_count"""
    )
    assert engines.first("calls('suspend', engine.sleep), calls('resume', engine.wake)") == [1, 1]
    assert "start the engine without --load-format resident" in engines.first("engine.update()")
    assert engines.first("engine.answer()") == engines.expected


def test_vllm_sizes_its_cache_whatever_others_do_with_the_gpu(vllm):
    size, context = vllm.dataset.size, 1 << 20
    expected = pytest.approx((5 << 30) - size, abs=4096)
    for memory in [
        {"growth_in_load": size + context, "growth_in_profile": -context},  # The first engine.
        {"used": 6 << 30, "growth_in_load": size - (4 << 30)},  # It evicts idle datasets.
    ]:
        assert vllm.start(vllm.later, "resident", **memory) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("options={'sleep_after': '1m'}", "must be a number of seconds"),
        ("worker_cls='mine.Worker'", "leave out --worker-cls"),
        ("cpu_offload_gb=1", "does not work with weights that are offloaded"),
    ],
)
def test_vllm_refuses_what_cannot_work_before_it_loads(vllm, arguments, message):
    with pytest.raises(RemoteError, match=message):
        vllm.first(f"configure(model, 'resident', {arguments})")


def test_vllms_offline_class_refuses_to_sleep_by_itself(vllm):
    vllm.first(
        """
        from vllm.usage.usage_lib import UsageContext
        options = {"load_format": "resident", "model_loader_extra_config": {"sleep_after": 1}}"""
    )
    with pytest.raises(RemoteError, match="is for a server"):
        vllm.first("EngineArgs(model, **options).create_engine_config(UsageContext.LLM_CLASS)")


def test_vllms_requests_wake_an_idle_engine_or_get_status_503(vllm):
    events = vllm.first(
        """
        import asyncio
        from vllm.v1.engine.async_llm import AsyncLLM
        events = []
        async def generate(engine, prompt):
            events.append(prompt)
            yield prompt
        async def sleep(engine):
            events.append("sleep")
        async def wake_up(engine):
            events.append("wake")
            if events.count("wake") == 1:
                raise RuntimeError("the GPU is full")
        AsyncLLM.generate, AsyncLLM.sleep, AsyncLLM.wake_up = generate, sleep, wake_up
        AsyncLLM.__init__ = AsyncLLM.__del__ = lambda *_: None
        config = configure(model, "resident", {"sleep_after": 0})

        async def serve():
            engine = AsyncLLM(config)
            while not events:
                await asyncio.sleep(0)
            for prompt in "refused", "answered":
                try:
                    assert [output async for output in engine.generate(prompt)] == [prompt]
                except Exception as error:
                    events.append([error.status_code, str(error)])
            while events[-1] != "sleep":
                await asyncio.sleep(0)
        asyncio.run(asyncio.wait_for(serve(), 60))
        events, config.model_config.enable_sleep_mode"""
    )
    assert events == [
        ["sleep", "wake", [503, "the GPU is full"], "wake", "answered", "sleep"],
        True,
    ]
