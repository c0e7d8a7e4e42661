#!/usr/bin/env python3
"""Refreshes the built-in price table from the newest release of genai-prices on PyPI.

    scripts/update_prices.py

The Python package is released more often than the Rust crate, which only calculates for us.
Afterwards, run `cargo test -p tokenweir-usage prices`. It needs Python 3.11 and pip.
"""

import dataclasses
import datetime
import decimal
import importlib
import importlib.metadata
import json
import pathlib
import subprocess
import sys
import tempfile
from typing import Any

DATA = pathlib.Path(__file__).resolve().parent.parent / "crates/usage/data"
# Prose, and the recipes for reading answers, play no part in a price.
UNUSED_FIELDS = {
    "context_window",
    "deprecated",
    "description",
    "extractors",
    "price_comments",
    "pricing_urls",
}


def to_json(value: Any) -> Any:
    """Turns the package's objects back into the JSON from which they were generated."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if dataclasses.is_dataclass(value) or type(value).__name__ == "ModelPrice":
        # Python spells the fields `or` and `and` with an underscore at the end.
        return {
            name.removesuffix("_"): to_json(field)
            for name, field in vars(value).items()
            if field is not None
            and name not in UNUSED_FIELDS
            and not name.startswith("_")
        }
    return value


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def with_list(head: dict[str, Any], name: str, lines: list[str]) -> str:
    """An object that ends in a list with one item to a line, so that a diff can be read."""
    items = ",\n".join(lines)
    return f'{compact(head).removesuffix("}")},"{name}":[\n{items}\n]}}'


def provider_text(provider: dict[str, Any]) -> str:
    models = provider.pop("models")
    for model in models:
        model.pop("name", None)
    return with_list(provider, "models", [compact(model) for model in models])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        install = [
            "install",
            "--quiet",
            "--only-binary=:all:",
            "--target",
            folder,
            "genai-prices",
        ]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        sys.path.insert(0, folder)
        providers = to_json(importlib.import_module("genai_prices.data").providers)
        package = importlib.metadata.distribution("genai-prices")
        source = f"genai-prices {package.version}"
        licence = package.read_text("licenses/LICENSE")
    if not providers or not licence:
        sys.exit(f"{source} has no prices or no licence where they used to be")

    head = {
        "source": source,
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
    }
    table = with_list(
        head, "providers", [provider_text(provider) for provider in providers]
    )
    (DATA / "prices.json").write_text(table + "\n")
    (DATA / "prices.LICENSE").write_text(licence)
    print(f"wrote the prices of {len(providers)} providers from {source}")


if __name__ == "__main__":
    main()
