"""Recognises secrets among the values, so that no output shows them."""

from __future__ import annotations

import re
from typing import Any

HIDDEN = "<hidden>"

# Whole words only: max-num-batched-tokens, tokenizer and ssl-keyfile are no secrets.
_NAME = re.compile(
    r"(^|_)(token|secrets?|passw(or)?d|pass|pwd|passphrase|credentials?|(api|access)?keys?"
    r"|auth|authorization|cookie|dsn|signature|sig|pat|headers|connection_string)(_|$)"
    r"|(token|password|secret)$"
)
_HARMLESS = re.compile(r"_(path|file|dir|mode|ids?|len|length|size|budget)$|per_token")
_TEXT = re.compile(
    r"(?<=://)[^/\s]+(?=@)"
    r"|\bhf_[A-Za-z0-9]{20,}|\bsk-[-\w]{16,}|(?<=Bearer )\S+"
    r"|(?:(?<=token=)|(?<=key=)|(?<=sig=)|(?<=signature=)|(?<=password=)|(?<=secret=))[^&\s]+",
    re.I,
)


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    return words.endswith("key_id") or bool(_NAME.search(words) and not _HARMLESS.search(words))


def hide_in_text(text: str) -> str:
    """Hides what is a secret by its form: a password in a URL, a Hub token."""
    return _TEXT.sub(HIDDEN, text)


def hide(value: Any, name: str = "") -> Any:
    """A copy of JSON-like data with every secret replaced."""
    if is_secret_name(name) and not isinstance(value, bool):
        return HIDDEN
    if isinstance(value, dict):
        return {key: hide(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [hide(item) for item in value]
    return hide_in_text(value) if isinstance(value, str) else value
