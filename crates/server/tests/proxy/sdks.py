"""Calls the proxy with the vendors' own packages. Usage: sdks.py CHECK URL"""

import sys
from collections.abc import Callable
from typing import TypeVar

KEY = "key-of-alice"
GREETING = "Hello there"

E = TypeVar("E", bound=Exception)


def raised(kind: type[E], call: Callable[[], object]) -> E:
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def check_openai(url: str) -> None:
    import openai
    from openai.types.chat import ChatCompletionUserMessageParam

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    messages = [ChatCompletionUserMessageParam(role="user", content="Hi")]

    def chat(model: str, client: openai.OpenAI = client) -> str | None:
        answer = client.chat.completions.create(model=model, messages=messages)
        return answer.choices[0].message.content

    assert chat("gpt-4o") == GREETING
    chunks = client.chat.completions.create(
        model="gpt-4o", messages=messages, stream=True
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == GREETING
    assert client.responses.create(model="gpt-4o", input="Hi").output_text == GREETING
    events = list(client.responses.create(model="gpt-4o", input="Hi", stream=True))
    assert events[-1].type == "response.completed"
    assert client.embeddings.create(model="small", input="Hi").usage.total_tokens == 100
    heard = client.audio.transcriptions.create(
        model="openai/ears", file=("a.wav", b"RIFF")
    )
    assert heard.text == GREETING
    azure = openai.AzureOpenAI(
        azure_endpoint=url, api_key=KEY, api_version="2024-10-21"
    )
    assert chat("my-deployment", azure) == GREETING

    chat("once-a-day")
    assert (
        raised(openai.RateLimitError, lambda: chat("once-a-day")).code
        == "rate_limit_exceeded"
    )
    stranger = client.with_options(api_key="wrong")
    raised(openai.AuthenticationError, lambda: chat("gpt-4o", stranger))

    chat("paced")
    retried = client.chat.completions.with_raw_response.create(
        model="paced", messages=messages
    )
    assert retried.retries_taken == 1, retried.retries_taken

    with client.realtime.connect(model="gpt-realtime") as session:
        session.response.create()
        assert any(event.type == "response.done" for event in session)
    with client.responses.connect() as socket:
        socket.response.create(model="gpt-4o", input="Hi")
        assert any(event.type == "response.completed" for event in socket)


def check_anthropic(url: str) -> None:
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key=KEY)
    messages: list[anthropic.types.MessageParam] = [{"role": "user", "content": "Hi"}]

    def ask(model: str) -> int:
        answer = client.messages.create(model=model, max_tokens=99, messages=messages)
        return answer.usage.output_tokens

    assert ask("claude") == 50
    with client.messages.stream(
        model="claude", max_tokens=99, messages=messages
    ) as stream:
        assert stream.get_final_text() == GREETING
    assert (
        client.messages.count_tokens(model="claude", messages=messages).input_tokens
        == 100
    )
    ask("once-a-day")
    assert "rate_limit_error" in str(
        raised(anthropic.RateLimitError, lambda: ask("once-a-day"))
    )


def check_gemini(url: str) -> None:
    from google import genai
    from google.genai import errors, types

    client = genai.Client(api_key=KEY, http_options=types.HttpOptions(base_url=url))

    def ask(model: str) -> str | None:
        return client.models.generate_content(model=model, contents="Hi").text

    assert ask("gemini/gemini-2.5-flash") == GREETING
    chunks = client.models.generate_content_stream(
        model="gemini-2.5-flash", contents="Hi"
    )
    assert "".join(chunk.text or "" for chunk in chunks) == GREETING
    assert (
        client.models.count_tokens(model="gemini-2.5-flash", contents="Hi").total_tokens
        == 100
    )
    ask("once-a-day")
    refusal = raised(errors.ClientError, lambda: ask("once-a-day"))
    assert (refusal.code, refusal.status) == (429, "RESOURCE_EXHAUSTED")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
