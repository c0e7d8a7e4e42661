import asyncio
import pickle
import signal
from decimal import Decimal

import answers
import anthropic
import openai
import pytest
from google.genai.types import GenerateContentResponse
from support import TOKEN, counts, eventually, free_port
from tokenweir import Denied, Error, Limits, ManualClock, RateLimited, Unavailable

ASK = {
    "user_path": "/app/7",
    "model": "gpt-4o",
    "input_tokens": 90,
    "max_output_tokens": 50,
}
SLOT = {"user_path": "/app", "period": "concurrent", "max_requests": 1}


def test_a_call_is_held_then_priced_and_settled_once(limits):
    with limits.reserve(**ASK) as call:
        assert counts(limits) == (0, 140, 1)
        call.settle(input_tokens=1000, output_tokens=100)
        call.settle(input_tokens=5)
    assert counts(limits) == (1100, 0, 0)
    assert max(it.cost_used for it in limits.status(user_path="/app")) == 0.0035


def test_answers_are_read_as_each_sdk_gives_them(limits):
    chat = openai.types.chat.ChatCompletion.model_validate(answers.CHAT)
    message = anthropic.types.Message.model_validate(answers.MESSAGE)
    content = GenerateContentResponse.model_validate(answers.CONTENT)
    whole = [chat, message, content]
    usages = [chat.usage, message.usage, content.usage_metadata]
    dumps = [it.model_dump() for it in whole + usages]
    forms = [*whole, *usages, *dumps, answers.CHAT, answers.MESSAGE, answers.CONTENT]
    for number, answer in enumerate(forms, 1):
        with limits.reserve(**ASK) as call:
            call.settle(answer)
        assert counts(limits) == (120 * number, 0, 0), answer
    eventually(lambda: limits.usage()[0].cache_read_tokens == 40 * len(forms))


def test_a_call_that_names_no_model_is_priced_by_its_answer(limits):
    with limits.reserve(user_path="/app") as call:
        call.settle(answers.CHAT)
    limits.record(answers.CHAT, user_path="/app")
    assert max(it.cost_used for it in limits.status(user_path="/app")) == 2 * 0.0004


def test_a_call_that_fails_or_is_dropped_is_charged_its_input(limits):
    with pytest.raises(KeyError), limits.reserve(**ASK):
        raise KeyError
    limits.reserve(**ASK)
    with limits.reserve(**ASK) as call:
        call.release()
    assert counts(limits) == (180, 0, 0)


def test_a_settle_that_comes_too_late_says_so(limits):
    with limits.reserve(**ASK) as call:
        pass
    with pytest.raises(RuntimeError, match="its block ended"):
        call.settle(output_tokens=7)


def test_tasks_take_turns_and_cancelled_ones_free_their_place(limits):
    async def hold(is_in):
        async with limits.reserve(**ASK, max_wait_seconds=60):
            is_in.set()
            await asyncio.Event().wait()

    async def use():
        async with limits.reserve(**ASK, max_wait_seconds=60) as call:
            call.settle(output_tokens=7)

    async def until_waiting(count):
        while (
            max(it.waiting for it in await limits.status_async(user_path="/app"))
            != count
        ):
            await asyncio.sleep(0.01)

    async def main():
        is_in = asyncio.Event()
        holder = asyncio.create_task(hold(is_in))
        await is_in.wait()
        leaver, user = asyncio.create_task(use()), asyncio.create_task(use())
        await until_waiting(2)
        leaver.cancel()
        await until_waiting(1)
        holder.cancel()
        await user

    asyncio.run(asyncio.wait_for(main(), 60))
    assert counts(limits) == (97, 0, 0)


def test_a_plain_with_works_inside_an_event_loop(limits):
    async def cell():
        with limits.reserve(**ASK) as call:
            call.settle(output_tokens=7)

    asyncio.run(cell())
    assert counts(limits) == (7, 0, 0)


def test_a_refusal_tells_the_rule_and_when_to_come_back(limits_with):
    limits = limits_with(
        {"user_path": "/app", "per_child": True, "period": "hour", "max_requests": 1},
        {"user_path": "/banned", "deny": True},
    )
    limits.reserve(user_path="/app/7").release()
    assert not limits.check(user_path="/app/7")
    assert limits.check(user_path="/app/8").statuses[0].requests_remaining == 1
    with pytest.raises(RateLimited) as refused:
        limits.reserve(user_path="/app/7")
    error = pickle.loads(pickle.dumps(refused.value))
    assert (error.rule.subject, error.rule.max_cost, error.child) == (
        "/app",
        None,
        "/app/7",
    )
    assert 0 < error.retry_after <= 7200
    with pytest.raises(Denied):
        limits.reserve(user_path="/banned")


def test_a_record_counts_once_and_shows_in_reports(limits):
    for _ in "12":
        limits.record(user_path="/app/7", cost=Decimal("1.25"), idempotency_key="job")
    eventually(lambda: limits.usage())
    rows = limits.usage(group_by=["user_path"])
    assert [(it.user_path, it.cost) for it in rows] == [("/app/7", 1.25)]


def test_other_calls_of_the_api_can_be_made(limits):
    limits.request(
        "PUT", "rules", {"user_path": "/new", "period": "day", "max_requests": 3}
    )
    assert limits.status(user_path="/new")[0].limits.requests == 3


def test_bad_input_names_its_field_and_loses_nothing(limits):
    wrong = [
        ("user_path", 7),
        ("user_path", "/a/../b"),
        ("model", "\ud800"),
        ("input_tokens", -1),
        ("input_tokens", float("nan")),
        ("max_output_tokens", 2**70),
        ("billing_day", 32),
        ("priority", "first"),
        ("max_wait_seconds", "1"),
        ("lease_seconds", 0),
        ("plan", "gold"),
        ("tokens", 1),
    ]
    for field, value in wrong:
        for method in (limits.reserve, limits.check, limits.status):
            with pytest.raises((ValueError, TypeError), match=field):
                method(**{field: value})
    with limits.reserve(**ASK) as call:
        for answer in (None, "text", {}, {"usage": {"prompt_tokens": -1}}, iter([])):
            with pytest.raises((ValueError, TypeError), match="^(answer|usage): "):
                call.settle(answer)
        call.settle(output_tokens=7)
    assert counts(limits) == (7, 0, 0)


@pytest.mark.parametrize(
    ("field", "arguments"),
    [
        ("store", {}),
        ("store", {"store": "mysql://user:hunter2@host"}),
        ("config", {"config": "no-such-file.yaml"}),
        ("rules", {"config": "limits.yaml", "rules": []}),
        (
            "max_tokens",
            {"store": "memory", "rules": [{"period": "day", "max_tokens": -1}]},
        ),
        (
            "max_tokns",
            {"store": "memory", "rules": [{"period": "day", "max_tokns": 1}]},
        ),
        ("rules", {"store": "memory", "rules": [object()]}),
        ("tolerence", {"store": "memory", "tolerence": 0}),
    ],
)
def test_bad_settings_name_their_field(field, arguments):
    with pytest.raises((ValueError, TypeError), match=field) as failure:
        Limits.open(**arguments)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("cost", [1.005, 50.125, 1e-6, 2e6, Decimal("1.250")])
def test_numbers_in_rules_keep_their_value(cost):
    rule = {"user_path": "/${é😀}", "period": "day", "max_cost": cost}
    with Limits.open("memory", rules=[rule]) as limits:
        (status,) = limits.status()
    assert (status.rule.subject, status.limits.cost) == ("/${é😀}", float(cost))


def test_a_manual_clock_renews_budgets_and_ends_waits():
    clock = ManualClock()
    limits = Limits.open(
        "memory", rules=[{"period": "day", "max_requests": 1}], clock=clock
    )

    async def main():
        limits.reserve().release()
        with pytest.raises(RateLimited) as refused:
            limits.reserve()
        clock.advance(refused.value.retry_after - 5)
        waiting = limits.reserve(max_wait_seconds=10)
        clock.advance(6)
        (await asyncio.wait_for(waiting, 60)).release()

    asyncio.run(main())
    assert not limits.check()


def test_a_close_charges_open_calls_and_keeps_the_counts(tmp_path):
    store = f"sqlite://{tmp_path}/limits.db"
    with Limits.open(store, rules=[{"period": "total", "max_tokens": 1000}]) as limits:
        call = limits.reserve(**ASK)
    del call
    with pytest.raises(Unavailable, match="closed"):
        limits.reserve()
    with Limits.open(store) as again:
        assert counts(again) == (90, 0, 0)


def test_a_lease_is_renewed_while_its_call_lasts(serve):
    server = serve(store="memory", rules=[SLOT, SLOT | {"user_path": "/other"}])
    limits = Limits.connect(server.url, TOKEN)
    with limits.reserve(user_path="/app", lease_seconds=1.5):
        limits.request("POST", "acquire", {"user_path": "/other", "lease_seconds": 2.5})
        eventually(lambda: limits.check(user_path="/other"))
        assert not limits.check(user_path="/app")


def test_a_settle_outlasts_a_restart_of_the_server(serve):
    server = serve(rules=[{"period": "total", "max_tokens": 1000}])
    limits = Limits.connect(server.url, TOKEN)
    with limits.reserve(**ASK) as call:
        server.stop()
        call.settle(input_tokens=100, output_tokens=200)
    server.start()
    limits.close()
    assert counts(Limits.connect(server.url, TOKEN))[0] == 300


def test_a_wait_outlasts_the_probes_and_ends_when_the_server_freezes(serve, cleanup):
    server = serve(store="memory", rules=[SLOT])
    limits = Limits.connect(server.url, TOKEN)
    limits.request("POST", "acquire", {"user_path": "/app", "lease_seconds": 5})
    with limits.reserve(user_path="/app", max_wait_seconds=3600) as call:
        call.release()
    server.process.send_signal(signal.SIGSTOP)
    cleanup.callback(server.process.send_signal, signal.SIGCONT)
    with pytest.raises(Unavailable, match="does not answer"):
        limits.reserve(user_path="/app", max_wait_seconds=3600)


def test_a_wrong_token_or_address_is_named(serve):
    with pytest.raises(Error) as failure:
        Limits.connect(serve(store="memory").url, "hunter2").reserve()
    assert failure.value.code == "invalid_token"
    with pytest.raises(Unavailable, match="cannot reach"):
        Limits.connect(f"http://127.0.0.1:{free_port()}", TOKEN).reserve()
