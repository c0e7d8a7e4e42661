"""Answers each line of standard input, within the limits of /app/ann."""

import os
import sys

from tokenweir_client import RateLimited, Tokenweir

limits = Tokenweir(
    os.environ.get("TOKENWEIR_URL", "http://127.0.0.1:8787"),
    os.environ["TOKENWEIR_SERVICE_TOKEN"],
)


def call_model(prompt: str) -> tuple[str, int, int]:
    """Stands in for a provider: its answer, and the tokens in and out."""
    if not prompt:
        raise ValueError("the prompt is empty")
    return prompt.upper(), 12, 30


def answer(user: str, prompt: str) -> str:
    with limits.reserve(
        user_path=f"/app/{user}", input_tokens=10, max_output_tokens=50
    ) as usage:
        text, usage.input_tokens, usage.output_tokens = call_model(prompt)
    return text


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            print(answer("ann", line.strip()))
        except RateLimited as refusal:
            print(f"come back in {refusal.retry_after_seconds} s")
        except ValueError as error:
            print(f"failed: {error}")
