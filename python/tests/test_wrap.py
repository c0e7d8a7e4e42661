import asyncio
import gc
import pickle

import answers
import anthropic
import openai
import pytest
from google import genai
from support import counts, eventually, free_port
from tokenweir import Limits, RateLimited

MESSAGES = [{"role": "user", "content": "Hello"}]
CHAT = {"model": "gpt-4o", "messages": MESSAGES}
MESSAGE = {"model": "claude-haiku-4-5", "messages": MESSAGES, "max_tokens": 50}
CONTENT = {"model": "gemini-2.5-flash", "contents": "Hello"}


@pytest.fixture
def wrap(limits, stand_in):
    def make(kind):
        if kind is genai.Client:
            client = kind(api_key="key", http_options={"base_url": stand_in.url})
        else:
            base = "/v1" if "OpenAI" in kind.__name__ else ""
            client = kind(api_key="key", base_url=stand_in.url + base, max_retries=0)
        return limits.wrap(client, user_path="/app/7")

    return make


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_each_sdk_is_metered(limits, wrap, stand_in):
    chats = wrap(openai.OpenAI).chat.completions
    stand_in.answer = answers.CHAT
    assert chats.create(**CHAT).usage.total_tokens == 120
    stand_in.answer = answers.CHAT_STREAM
    assert [
        it.choices[0].delta.content for it in chats.create(**CHAT, stream=True)
    ] == ["Hi"]
    assert stand_in.bodies[-1]["stream_options"] == {"include_usage": True}
    assert counts(limits) == (240, 0, 0)

    messages = wrap(anthropic.Anthropic).messages
    stand_in.answer = answers.MESSAGE
    assert messages.create(**MESSAGE).content[0].text == "Hi"
    stand_in.answer = answers.MESSAGE_STREAM
    with messages.stream(**MESSAGE) as stream:
        assert list(stream.text_stream) == ["Hi"]
    assert counts(limits) == (480, 0, 0)

    models = wrap(genai.Client).models
    stand_in.answer = answers.CONTENT
    assert models.generate_content(**CONTENT).text == "Hi"
    stand_in.answer = [answers.CONTENT]
    assert [it.text for it in models.generate_content_stream(**CONTENT)] == ["Hi"]
    assert counts(limits) == (720, 0, 0)

    def reported():
        return {
            it.provider: it.output_tokens for it in limits.usage(group_by="provider")
        }

    eventually(lambda: reported() == {"openai": 40, "anthropic": 40, "gemini": 40})


def test_each_async_sdk_is_metered(limits, wrap, stand_in):
    async def main():
        chats = wrap(openai.AsyncOpenAI).chat.completions
        messages = wrap(anthropic.AsyncAnthropic).messages
        models = wrap(genai.Client).aio.models
        stand_in.answer = answers.CHAT
        await chats.create(**CHAT)
        stand_in.answer = answers.CHAT_STREAM
        assert len([it async for it in await chats.create(**CHAT, stream=True)]) == 1
        stand_in.answer = answers.MESSAGE_STREAM
        async with messages.stream(**MESSAGE) as stream:
            assert await stream.get_final_text() == "Hi"
        stand_in.answer = [answers.CONTENT]
        assert (
            len([it async for it in await models.generate_content_stream(**CONTENT)])
            == 1
        )

    asyncio.run(main())
    assert counts(limits) == (480, 0, 0)


def test_a_refusal_is_raised_at_once_and_reaches_no_provider(limits, wrap, stand_in):
    calls = [
        lambda: (
            wrap(openai.OpenAI)
            .with_options(max_retries=99)
            .chat.completions.create(**CHAT)
        ),
        lambda: (
            wrap(anthropic.Anthropic)
            .with_options(max_retries=99)
            .messages.create(**MESSAGE)
        ),
        lambda: wrap(genai.Client).models.generate_content(**CONTENT),
    ]
    limits.record(user_path="/app", cost=5)
    for call in calls:
        with pytest.raises(RateLimited) as refused:
            call()
        assert pickle.loads(pickle.dumps(refused.value)).dimension == "cost"
    assert stand_in.bodies == []


def test_a_failed_call_costs_no_tokens(limits, wrap, stand_in):
    client = wrap(openai.OpenAI)
    stand_in.status = 500
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(**CHAT)
    nowhere = client.with_options(base_url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(openai.APIConnectionError):
        nowhere.chat.completions.create(**CHAT)
    assert counts(limits) == (0, 0, 0)


@pytest.mark.parametrize("caps", [{}, {"max_tokens": 100_000}])
def test_a_call_that_no_provider_served_is_given_back(limits_with, stand_in, caps):
    limits = limits_with({"period": "total", "max_requests": 1, **caps})
    client = openai.OpenAI(api_key="key", base_url=stand_in.url + "/v1", max_retries=0)
    chats = limits.wrap(client).chat.completions
    for stand_in.status in (500, 429, 400):
        with pytest.raises(openai.APIStatusError):
            chats.create(**CHAT)
    with pytest.raises(RateLimited):
        chats.create(**CHAT)


def test_an_abandoned_stream_is_charged_and_keeps_no_slot(
    limits, wrap, stand_in, without_collector
):
    chats = wrap(openai.OpenAI).chat.completions
    stand_in.answer = [answers.CHAT_STREAM[0], None]
    for _ in range(3):
        next(iter(chats.create(**CHAT, stream=True)))
    chats.create(**CHAT, stream=True)
    eventually(lambda: counts(limits)[1:] == (0, 0))
    assert counts(limits)[0] > 4


def test_a_cancelled_task_settles_its_stream(limits, wrap, stand_in, without_collector):
    stand_in.answer = [*answers.MESSAGE_STREAM[:3], None]

    async def read(has_text):
        messages = wrap(anthropic.AsyncAnthropic).messages
        async for event in await messages.create(**MESSAGE, stream=True):
            if event.type == "content_block_delta":
                has_text.set()

    async def main():
        has_text = asyncio.Event()
        reading = asyncio.create_task(read(has_text))
        await asyncio.wait_for(has_text.wait(), 60)
        reading.cancel()
        await asyncio.wait([reading])
        used, held, in_flight = counts(limits)
        assert used > 100
        assert (held, in_flight) == (0, 0)

    asyncio.run(main())


def test_free_calls_pass_and_those_that_cannot_be_counted_are_refused(
    limits, wrap, stand_in
):
    client = wrap(openai.OpenAI)
    stand_in.answer = {"object": "list", "data": []}
    with limits.reserve(user_path="/app"):
        assert client.models.list().data == []
    with pytest.raises(ValueError, match="cannot be counted"):
        client.responses.create(model="gpt-4o", input="Hello", background=True)
    with pytest.raises(ValueError, match="cannot be counted"):
        client.batches.create(
            completion_window="24h", endpoint="/v1/responses", input_file_id="1"
        )
    with pytest.raises((TypeError, ValueError), match="cannot be counted"):
        client.realtime.connect(model="gpt-realtime").enter()
    assert stand_in.bodies == []


def test_another_http_client_is_limited_too(limits, wrap, stand_in):
    stand_in.answer = answers.CHAT
    client = wrap(openai.OpenAI).with_options(http_client=openai.DefaultHttpxClient())
    client.chat.completions.create(**CHAT)
    assert counts(limits) == (120, 0, 0)


def test_an_azure_deployment_is_priced_by_the_model_that_the_call_names(
    limits, stand_in
):
    stand_in.answer = answers.CHAT
    azure = openai.AzureOpenAI(
        api_key="key",
        api_version="1",
        azure_endpoint=stand_in.url,
        azure_deployment="prod",
    )
    limits.wrap(azure, user_path="/app").chat.completions.create(**CHAT)
    assert max(it.cost_used for it in limits.status(user_path="/app")) == 0.0004


def test_copies_share_the_connections_and_count_once(stand_in):
    limits = Limits.open("memory", rules=[{"period": "total", "max_tokens": 1000}])
    client = openai.OpenAI(api_key="key", base_url=f"{stand_in.url}/v1")
    stand_in.answer = answers.CHAT
    with limits.wrap(limits.wrap(client), user_path="/app") as wrapped:
        wrapped.chat.completions.create(**CHAT)
    client.chat.completions.create(**CHAT)
    assert counts(limits) == (120, 0, 0)
    with pytest.raises(TypeError, match="^client: "):
        limits.wrap(client.chat)
