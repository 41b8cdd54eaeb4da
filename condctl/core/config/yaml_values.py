"""Builds plain values from a YAML parser's events, so that a limit stops it in good time."""

import re
import sys
from array import array
from typing import Any

import yaml

from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 100
# The densest output of kubectl has little more than half as many in MAX_BYTES.
MAX_COLLECTIONS = 2_000_000
MAX_ALIASED_VALUES = 100_000
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"more than the limit of {MAX_COLLECTIONS} mappings and lists"

# YAML 1.1 words, because that is how kubectl reads the same file.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?[0-9]{1,30}\.[0-9]{1,30}")


class LinedDict(dict[str, Any]):
    __slots__ = ("_later", "line")

    def __init__(self, line: int) -> None:
        self.line = line
        # It holds the line of each key that is not on the first.
        self._later: dict[str, int] | None = None

    def note_line(self, key: str, line: int) -> None:
        if line != self.line:
            self._later = self._later or {}
            self._later[key] = line

    def line_of(self, key: Any) -> int:
        return (self._later or {}).get(key, self.line) if key in self else 0


class LinedList(list[Any]):
    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines = array("I")

    def line_of(self, index: Any) -> int:
        return self.lines[index] if isinstance(index, int) else 0


# Saved objects are full of empty collections. Nothing changes a value that was read.
_NO_FIELDS, _NO_ITEMS = LinedDict(0), LinedList()


class YamlReader:
    def __init__(self, text: str, source: str, *, key_lines: bool, last_key_wins: bool) -> None:
        self._events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._source, self._key_lines, self._last_key_wins = source, key_lines, last_key_wins
        self._anchors: dict[str, Any] = {}
        self._collections = self._aliased_values = self._aliased_text = 0
        self._last_line = 1

    def documents(self) -> list[Any]:
        try:
            return [
                self._value(next(self._events), 0)
                for event in self._events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except (ValueError, OverflowError):
            # The parser lets these through for a tag or an escape that is not Unicode text.
            cause = "a tag or an escape, here or just below, is not valid text"
            raise InputError(f"{self._source}:{self._last_line}: not valid YAML: {cause}") from None

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._source}:{_line(event)}: {cause}")

    def _value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        else:
            self._collections += 1
            if self._collections > MAX_COLLECTIONS:
                raise self._error(event, TOO_MANY)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._sequence(depth) if is_list else self._map(depth)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias {quoted(event.anchor)} has no anchor before it")
        value = self._anchors[event.anchor]
        self._count_expansion(event, value, depth)
        return value

    def _count_expansion(self, alias: Any, value: Any, depth: int) -> None:
        """An alias costs nothing here, but whatever reads the value pays for each copy."""
        self._aliased_values += 1
        if isinstance(value, str | dict):
            self._aliased_text += len(value) if isinstance(value, str) else sum(map(len, value))
        if depth > MAX_DEPTH:
            raise self._error(alias, TOO_DEEP)
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise self._error(alias, f"aliases expand to more than {MAX_ALIASED_VALUES} values")
        if self._aliased_text > MAX_BYTES:
            raise self._error(alias, f"aliases expand to more than {MAX_BYTES // 2**20} MiB")
        if isinstance(value, dict | list):
            for child in value.values() if isinstance(value, dict) else value:
                self._count_expansion(alias, child, depth + 1)

    def _sequence(self, depth: int) -> LinedList:
        items = _NO_ITEMS
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items = items or LinedList()
            self._last_line = _line(event)
            items.lines.append(self._last_line)
            items.append(self._value(event, depth + 1))
        return items

    def _map(self, depth: int) -> LinedDict:
        fields, merged = _NO_FIELDS, []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; quote a value that starts with '{'")
            self._last_line = line = _line(event)
            fields = LinedDict(line) if fields is _NO_FIELDS else fields
            key, value = sys.intern(event.value), self._value(next(self._events), depth + 1)
            if key == "<<" and not event.style:
                others = value if isinstance(value, list) else [value]
                if not all(isinstance(other, LinedDict) for other in others):
                    raise self._error(event, "<< takes a mapping or a list of mappings")
                merged += others
            elif key in fields and not self._last_key_wins:
                first = f", first on line {fields.line_of(key)}" * self._key_lines
                raise self._error(event, f"the key {quoted(key)} is given twice{first}")
            else:
                fields[key] = value
                if self._key_lines:
                    fields.note_line(key, line)
        for other in merged:
            for key in [key for key in other if key not in fields]:
                fields[key] = other[key]
                fields.note_line(key, other.line_of(key))
        return fields


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
