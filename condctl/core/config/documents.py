"""YAML or JSON bytes, however they were saved, as plain values that remember their lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader

from condctl.core.config.yaml_values import (
    MAX_BYTES,
    MAX_COLLECTIONS,
    MAX_DEPTH,
    TOO_DEEP,
    TOO_MANY,
    YamlReader,
)
from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted

_NO_COMMENTS = "// starts no comment here; remove it"


class _Text(Reader):
    """YAML's own decoding: UTF-8, or UTF-16 with a byte order mark."""

    def check_printable(self, data: str) -> None:
        """JSON may hold characters that YAML forbids. Only a wider encoding gives a NUL."""
        if "\0" in data:
            raise yaml.YAMLError


def load_documents(
    data: bytes, source: str, *, key_lines: bool = False, last_key_wins: bool = False
) -> list[Any]:
    """Every document that is not empty. `key_lines` keeps the line of each key, at some cost."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = _Text(data).prefix(len(data)).removesuffix("\0")
    except yaml.YAMLError:
        raise InputError(
            f"{source}: not UTF-8 text, or UTF-16 with a byte order mark; save it as UTF-8"
        ) from None
    # Files that were joined together each bring their own byte order mark.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
    try:
        reader = YamlReader(text, source, key_lines=key_lines, last_key_wins=last_key_wins)
        return [document for document in reader.documents() if document is not None]
    except yaml.YAMLError as error:
        if not re.match(r"\s*[{\[]", text):
            raise _syntax_error(error, text, source) from None
    # YAML reads most JSON, but not surrogate escapes or one object after another.
    documents = _json_documents(text, source, last_key_wins=last_key_wins)
    return [document for document in documents if document is not None]


def load_objects(data: bytes, source: str, *, is_config: bool = False) -> list[dict[str, Any]]:
    """The Kubernetes objects in a file, with lists opened.

    As with kubectl and Helm, the last of a repeated key wins. Only a config refuses one.
    """
    documents = load_documents(data, source, key_lines=is_config, last_key_wins=not is_config)
    return [found for document in documents for found in _objects(document, source)]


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
        elif document:
            for key, value in (inherited or {}).items():
                document.setdefault(key, value)
            yield document
    elif document is not None:
        raise InputError(f"{source}: expected an object with a kind, got {quoted(document)}")


def _syntax_error(error: yaml.YAMLError, text: str, source: str) -> InputError:
    # The parser's own message quotes the line, which in a kubeconfig may be a credential.
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return InputError(f"{source}:{line}: not valid YAML: it holds a control character")
    problem = getattr(error, "problem", "")
    lines = text.split("\n")[max(0, mark.line - 1) : mark.line + 1] or [""]
    if "nesting depth" in str(problem):
        problem = TOO_DEEP
    elif lines[-1].lstrip(" ").startswith("\t"):
        problem = "indent with spaces, not tabs"
    elif text.lstrip().startswith("//"):
        problem = _NO_COMMENTS
    elif lines[-1].startswith("```"):
        problem = "remove the Markdown fence"
    elif any("\xa0" in line for line in lines):
        problem = "this line or the one before has a no-break space; use an ordinary one"
    return InputError(f"{source}:{mark.line + 1}: not valid YAML: {problem}")


def _json_documents(text: str, source: str, *, last_key_wins: bool) -> list[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and not last_key_wins:
                raise InputError(f"{source}: the key {quoted(key)} is given twice")
            found[key] = value
        return found

    if text.count("{") + text.count("[") > MAX_COLLECTIONS:
        raise InputError(f"{source}: {TOO_MANY}")
    decoder, documents, at = json.JSONDecoder(object_pairs_hook=unique), [], 0
    try:
        while start := re.compile(r"\S").search(text, at):
            document, at = decoder.raw_decode(text, start.start())
            _check_depth(document, 0)
            json.dumps(document, ensure_ascii=False).encode()
            documents.append(document)
    except json.JSONDecodeError as error:
        cause = _NO_COMMENTS if text.startswith("//", error.pos) else error.msg
        raise InputError(f"{source}:{error.lineno}: not valid JSON: {cause}") from None
    except UnicodeEncodeError:
        raise InputError(f"{source}: not valid JSON: it has half of a surrogate pair") from None
    except ValueError:
        raise InputError(f"{source}: not valid JSON: a number is too long") from None
    except RecursionError:
        raise InputError(f"{source}: {TOO_DEEP}") from None
    return documents


def _check_depth(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth + 1)
