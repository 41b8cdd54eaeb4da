"""JSON that is nested more deeply than a decoder can follow, which the API server stores."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")
# Nothing that condctl reads lies this deep, and the decoder gives up at about ten times this.
DEEPEST = 100
# This JSON string stands where a part was left out.
LEFT_OUT = b'"<condctl: nested too deeply>"'
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)


def shallow(data: bytes) -> bytes:
    """The same JSON, with whatever lies below `DEEPEST` levels left out."""
    if data.count(b"{") + data.count(b"[") <= DEEPEST:
        return data
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[1]:
            depth += 1
            if depth == DEEPEST + 1:
                kept += [data[start : token.start()], LEFT_OUT]
                start = len(data)
        elif token[2]:
            if depth == DEEPEST + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])


def at_any_depth(decode: Callable[[bytes | Raw], T], data: bytes | Raw) -> T:
    """Decode it as it is or, failing that, without its deepest parts."""
    try:
        return decode(data)
    except RecursionError:
        return decode(shallow(bytes(data)))


def read_whole(data: bytes | Raw) -> dict[str, Any]:
    """An object as plain values, without its managedFields, which nothing reads this way."""
    whole = msgspec.json.decode(shallow(bytes(data)), type=dict[str, Any])
    if isinstance(metadata := whole.get("metadata"), dict):
        metadata.pop("managedFields", None)
    return whole


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
