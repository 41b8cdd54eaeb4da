"""YAML or JSON bytes, however they were saved, as plain values that remember their lines."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# YAML 1.1 words, because that is how kubectl reads the same file.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?[0-9]{1,30}\.[0-9]{1,30}")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class LinedDict(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


class LinedList(list[Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


def load_documents(data: bytes, source: str) -> list[Any]:
    """Every document that is not empty."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    text = _decode(data, source)
    # JSON with comments, as editors allow. Blanking them keeps the line numbers.
    if text.lstrip().startswith(("{", "[", "//")):
        text = re.sub(r"(?m)^[ \t]*//.*$", "", text)
    try:
        documents = _YamlReader(text, source).documents()
    except yaml.YAMLError as error:
        # YAML reads most JSON, but not surrogate escapes or one object after another.
        if not text.lstrip().startswith(("{", "[")):
            raise _syntax_error(error, text, source) from None
        documents = _json_documents(text, source)
    return [document for document in documents if document is not None]


def load_objects(data: bytes, source: str) -> list[dict[str, Any]]:
    """The Kubernetes objects in a file, with lists opened."""
    return [found for doc in load_documents(data, source) for found in _objects(doc, source)]


def _objects(document: Any, source: str, inherited: dict[str, Any] | None = None) -> Iterator[Any]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, source, inherited)
    elif isinstance(document, dict):
        kind = str(document.get("kind", ""))
        if kind.lower().endswith("list") and "items" in document:
            # The items of a DeploymentList, as the API returns it, carry no kind of their own.
            typed = {"kind": kind[:-4], "apiVersion": document.get("apiVersion")}
            yield from _objects(document["items"], source, typed if kind[:-4] else None)
        else:
            for key, value in (inherited or {}).items():
                document.setdefault(key, value)
            yield document
    elif document is not None:
        raise InputError(f"{source}: expected an object with a kind, got {quoted(document)}")


def _decode(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: not {encoding} text; save it as UTF-8") from None
    # Files that were joined together each bring their own byte order mark.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _syntax_error(error: yaml.YAMLError, text: str, source: str) -> InputError:
    # The parser's own message quotes the line, which in a kubeconfig may be a credential.
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return InputError(f"{source}:{line}: not valid YAML: it holds a control character")
    problem = getattr(error, "problem", "")
    lines = text.split("\n")[max(0, mark.line - 1) : mark.line + 1] or [""]
    if "nesting depth" in str(problem):
        problem = _TOO_DEEP
    elif lines[-1].lstrip(" ").startswith("\t"):
        problem = "indent with spaces, not tabs"
    elif lines[-1].startswith("```"):
        problem = "remove the Markdown fence"
    elif any("\xa0" in line for line in lines):
        problem = "this line or the one before has a no-break space; use an ordinary one"
    return InputError(f"{source}:{mark.line + 1}: not valid YAML: {problem}")


def _json_documents(text: str, source: str) -> list[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise InputError(f"{source}: the key {quoted(key)} is given twice")
            found[key] = value
        return found

    decoder, documents, at = json.JSONDecoder(object_pairs_hook=unique), [], 0
    try:
        while start := re.compile(r"\S").search(text, at):
            document, at = decoder.raw_decode(text, start.start())
            _check_depth(document, 0)
            json.dumps(document, ensure_ascii=False).encode()
            documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: not valid JSON: {error.msg}") from None
    except UnicodeEncodeError:
        raise InputError(f"{source}: not valid JSON: it has half of a surrogate pair") from None
    except ValueError:
        raise InputError(f"{source}: not valid JSON: a number is too long") from None
    except RecursionError:
        raise InputError(f"{source}: {_TOO_DEEP}") from None
    return documents


def _check_depth(value: Any, depth: int) -> int:
    """How many values this one expands to."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if not isinstance(value, dict | list):
        return 1
    children = value.values() if isinstance(value, dict) else value
    return 1 + sum(_check_depth(child, depth + 1) for child in children)


class _YamlReader:
    """Builds values from parser events, so that a limit stops it before the work is done."""

    def __init__(self, text: str, source: str) -> None:
        self._events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._source = source
        self._anchors: dict[str, Any] = {}
        self._aliased = 0

    def documents(self) -> list[Any]:
        return [
            self._value(next(self._events), 0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._source}:{_line(event)}: {cause}")

    def _value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth)
        else:
            value = self._map(depth)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias *{event.anchor} has no anchor before it")
        value = self._anchors[event.anchor]
        try:
            self._aliased += _check_depth(value, depth)
        except RecursionError:
            raise self._error(event, _TOO_DEEP) from None
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(event, f"aliases expand to more than {MAX_ALIASED_VALUES} values")
        return value

    def _sequence(self, depth: int) -> LinedList:
        items = LinedList()
        items.lines = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._value(event, depth + 1))
        return items

    def _map(self, depth: int) -> LinedDict:
        fields, merged = LinedDict(), []
        fields.lines = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; quote a value that starts with '{'")
            key, value = event.value, self._value(next(self._events), depth + 1)
            if key == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, LinedDict) for other in merged):
                    raise self._error(event, "<< takes a mapping or a list of mappings")
            elif key in fields:
                first = fields.lines[key]
                raise self._error(
                    event, f"the key {quoted(key)} is given twice, first on line {first}"
                )
            else:
                fields[key] = value
                fields.lines[key] = _line(event)
        for other in merged:
            for key in [key for key in other if key not in fields]:
                fields[key], fields.lines[key] = other[key], other.lines[key]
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
