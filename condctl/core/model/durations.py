"""Durations as Go and Kubernetes write them: 90s, 1m30s, 1.5h."""

import re

from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(_NUMBER + "(ms|s|m|h)")
PATTERN = f"^(?:{_PART.pattern})+$"
_LONGEST = 365 * 24 * 3600
_EXPECTED = "expected a duration such as 90s, 1m30s or 1.5h"


def parse_duration(value: object) -> float:
    """The duration in seconds."""
    text = str(value).strip()
    if text.startswith("-"):
        raise InputError(f"{quoted(value)} is negative; {_EXPECTED}")
    if re.fullmatch(_NUMBER, text):
        raise InputError(f"{quoted(value)} has no unit; {_EXPECTED}")
    if len(text) > 64 or not re.fullmatch(PATTERN, text):
        raise InputError(f"{_EXPECTED} (units: ms, s, m, h), got {quoted(value)}")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    if seconds > _LONGEST:
        raise InputError(f"{quoted(value)} is longer than a year; {_EXPECTED}")
    return seconds


def format_duration(seconds: float) -> str:
    """The inverse of `parse_duration`, to the millisecond."""
    minutes, millis = divmod(round(seconds * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (millis / 1000, "s"))
    return "".join(f"{count:g}{unit}" for count, unit in parts if count) or "0s"


def format_age(seconds: float) -> str:
    """One unit, as in kubectl's AGE column."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"
