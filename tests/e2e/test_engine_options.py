"""The parts of the engines' plug-ins that need no framework: options, versions and idle sleep."""

import asyncio
import logging

import pytest

from resident.engines._idle import IdleSleep
from resident.engines._options import Options, check_version

pytestmark = [pytest.mark.backends("host"), pytest.mark.nosan]

LOG = logging.getLogger("engine")


def test_options_are_checked_and_the_rest_go_to_the_engine():
    given = {"sleep_after": 0, "deadline": 1.5, "priority": -2, "num_threads": 4}
    assert Options.parse(given) == Options(-2, 1.5, 0, {"num_threads": 4})
    for bad, message in [
        ({"sleep_after": "30s"}, "\"sleep_after\" .* a number of seconds, 0 or more, not '30s'"),
        ({"sleep_after": True}, "a number of seconds"),
        ({"deadline": -1}, "a number of seconds"),
        ({"sleep-after": 1}, 'has "sleep-after". Write "sleep_after"'),
        ({"Deadline": 1}, 'Write "deadline"'),
        ({"priority": 1.5}, "an integer"),
        ({"priority": 1 << 40}, "32 bits"),
        ("sleep_after=30", "a JSON object"),
    ]:
        with pytest.raises(ValueError, match=message):
            Options.parse(bad)


def test_an_old_version_is_refused_and_an_untested_one_is_named(caplog):
    check_version("vLLM", "0.26.1rc1+cu130", ("0.26", "0.36"), LOG)
    assert not caplog.text
    for version in "0.30.0", "1.2.0", "dev":
        check_version("vLLM", version, ("0.26", "0.36"), LOG)
        assert f"tested with vLLM 0.26 and 0.36, and not with {version}" in caplog.text
    with pytest.raises(ValueError, match=r"cannot work with 0\.9\.2\. Upgrade vLLM"):
        check_version("vLLM", "0.9.2", ("0.26", "0.36"), LOG)


class Engine:
    """Each sleep and wake lasts until the test finishes it."""

    def __init__(self):
        self.calls = asyncio.Queue()
        self.idle = IdleSleep(lambda: self._call("sleep"), lambda: self._call("wake"), 0, LOG)

    def _call(self, name):
        self.calls.put_nowait((name, done := asyncio.get_running_loop().create_future()))
        return done

    async def expect(self, name):
        found, done = await asyncio.wait_for(self.calls.get(), 10)
        assert found == name
        return done

    async def expect_nothing(self):
        for _ in range(10):
            await asyncio.sleep(0)
        assert self.calls.empty()

    def request(self):
        return asyncio.create_task(self.idle.__aenter__())


def test_requests_share_one_wake_and_the_last_lets_the_engine_sleep():
    async def run():
        engine = Engine()
        sleeping = await engine.expect("sleep")
        requests = [engine.request(), engine.request()]
        await engine.expect_nothing()  # The sleep has not ended.
        sleeping.set_result(None)
        waking = await engine.expect("wake")
        assert not any(request.done() for request in requests)
        waking.set_result(None)
        await asyncio.gather(*requests)
        await engine.idle.__aexit__()
        await engine.expect_nothing()
        await engine.idle.__aexit__()
        await engine.expect("sleep")

    asyncio.run(run())


def test_after_a_failed_or_abandoned_wake_the_engine_goes_on():
    async def run():
        engine = Engine()
        (await engine.expect("sleep")).set_result(None)
        failing = engine.request()
        (await engine.expect("wake")).set_exception(MemoryError("full"))
        with pytest.raises(MemoryError):
            await failing
        await engine.expect_nothing()

        abandoned = engine.request()
        waking = await engine.expect("wake")
        abandoned.cancel()
        await engine.expect_nothing()
        waking.set_result(None)
        await engine.expect("sleep")

    asyncio.run(run())
