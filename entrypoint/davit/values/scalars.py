"""Reads numbers, sizes and switches as people and Helm write them, and refuses what is ambiguous.

Each function raises ValueError("what is wrong") or ValueError("what is wrong", "a way out").
"""

from __future__ import annotations

import math
import re
from decimal import Decimal

LARGEST = 2**63 - 1
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_NUMBER = r"[-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_SIZE = re.compile(rf"({_NUMBER})\s*([kmgtp]?)(i?)(b?)", re.I | re.A)


class Written(str):
    """An unquoted YAML scalar whose text and YAML meaning differ: `no`, `1.10`, `0x1F`, `1e5`.

    Only the key's type can tell which of the two the author meant, so both are kept.
    """

    meaning: bool | int | float

    @classmethod
    def of(cls, text: str, meaning: bool | int | float) -> Written:
        written = cls(text)
        written.meaning = meaning
        return written


def meaning_of(value: object) -> object:
    return value.meaning if isinstance(value, Written) else value


def show(value: object) -> str:
    """A short, printable form of a value for a message."""
    if isinstance(value, dict):
        return "a map"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    text = str(value) if isinstance(value, Written) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _decimal(value: object, wanted: str) -> Decimal:
    value = meaning_of(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if isinstance(value, int) or math.isfinite(value):
            return Decimal(repr(value))
    elif isinstance(value, str):
        text = value.strip()
        if re.fullmatch(r"[-+]?0\d+", text):
            raise ValueError(
                f"{text} is ambiguous: YAML and Helm read a leading zero as octal",
                "write the number without leading zeros",
            )
        if re.fullmatch(_NUMBER, text, re.A):
            return Decimal(text)
        if re.fullmatch(r"[-+]?\d+([,.'\s]\d+)+", text):
            raise ValueError(
                f"{show(value)} is ambiguous: its separator may group digits or start a fraction",
                "write digits only, with a point before any fraction",
            )
    raise ValueError(f"must be {wanted}, not {show(value)}")


def whole_number(value: object, wanted: str = "a whole number") -> int:
    if isinstance(value, Written) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value):
        raise ValueError(
            f"{value} is ambiguous: its point may group digits or start a fraction",
            "write digits only",
        )
    number = _decimal(value, wanted)
    if abs(number) > LARGEST:
        raise ValueError(f"{show(value)} is too large")
    if number != number.to_integral_value():
        raise ValueError(f"must be {wanted}, not {show(value)}")
    return int(number)


def real_number(value: object) -> float:
    number = _decimal(value, "a number")
    if abs(number) > LARGEST:
        raise ValueError(f"{show(value)} is too large")
    return float(number)


def share(value: object) -> float:
    if isinstance(value, str) and value.strip().endswith("%"):
        number = float(_decimal(value.strip()[:-1], "a percentage") / 100)
    else:
        number = real_number(value)
    if not 0 < number <= 1:
        example = f"{number / 100:g}" if 5 <= number <= 100 else "0.9"
        raise ValueError(
            f"must be a share above 0 and at most 1, not {show(value)}",
            f"write {example} for {float(example):.0%} of the card",
        )
    return number


def byte_count(value: object) -> int:
    """Bytes, from 21474836480, 2.1e+10, 20Gi, 20GiB or 20 GB. G is 10^9 and Gi is 2^30."""
    value = meaning_of(value)
    match = _SIZE.fullmatch(value.strip()) if isinstance(value, str) else None
    if match and match[2]:
        digits, prefix, binary, suffix = match.groups()
        if prefix == "m" and not binary and not suffix:
            raise ValueError(
                f"{show(value)} is ambiguous: to Kubernetes, m means thousandths of a byte",
                f"write {digits}Mi or {digits}M",
            )
        power = "kmgtp".index(prefix.lower()) + 1
        number = _decimal(digits, "a size") * (1024 if binary else 1000) ** power
    elif isinstance(value, str) and re.fullmatch(r"[\d.]+,[\d,.]+\s*[a-zA-Z]+", value.strip()):
        raise ValueError(
            f"{show(value)} is ambiguous: its comma may group digits or start a fraction",
            "write digits only, with a point before any fraction",
        )
    else:
        plain = match[1] if match and not match[3] else value
        number = _decimal(plain, "a size, in bytes or such as 20Gi")
    if not 0 < number <= LARGEST:
        raise ValueError(f"must be a size above zero and below 8 EiB, not {show(value)}")
    return math.ceil(Decimal(number))


def switch(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.strip().lower() in SWITCHES:
        return SWITCHES[value.strip().lower()]
    raise ValueError(f"must be true or false, not {show(value)}")


def text(value: object) -> str:
    if isinstance(value, Written):
        if value.lower() in ("true", "false"):
            return text(value.meaning)
        if isinstance(value.meaning, float) and re.fullmatch(r"\d(\.\d+)?e\+\d\d", value):
            return text(value.meaning)  # how Helm prints a large whole number
        raise ValueError(
            f"{value} is ambiguous: YAML and Helm read it as {show(value.meaning)}",
            f'quote it: "{value}"',
        )
    if isinstance(value, bool):
        return show(value)
    if isinstance(value, float) and value.is_integer() and abs(value) >= 1e6:
        return str(int(value))
    if not isinstance(value, str | int | float):
        raise ValueError(f"must be text, not {show(value)}")
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise ValueError("holds a NUL or half a surrogate pair, which no program can be given")
    return str(value)
