"""Small helpers for text that people read."""

from collections.abc import Iterable
from datetime import UTC, datetime
from difflib import get_close_matches

CUT = "..."


def printable(text: str) -> str:
    """Spell out control and direction characters, so that a terminal cannot act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[: limit - len(CUT)] + CUT if limit > len(CUT) else text[:limit]


def quoted(value: object) -> str:
    return shorten(repr(value), 80)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word[:100].lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return "expected one of " + ", ".join(by_lower.values())


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).isoformat().replace("+00:00", "Z")


def parse_time(value: object) -> float | None:
    """Seconds since the epoch, or None for anything but an RFC 3339 time."""
    if not isinstance(value, str):
        return None
    try:
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC).timestamp() if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None
