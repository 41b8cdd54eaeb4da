"""Checks plain values against the config types, naming the place and cause of what is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from condctl.core.config.yaml_values import LinedDict, LinedList
from condctl.core.model.durations import parse_duration
from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted, suggestion

T = TypeVar("T")
_PYTHON_TYPES: dict[type, tuple[type, str]] = {
    types.StrType: (str, "text"),
    types.LiteralType: (str, "text"),
    types.BoolType: (bool, "true or false"),
    types.IntType: (int, "a whole number"),
    types.ListType: (list, "a list"),
    types.DictType: (dict, "a mapping"),
    types.StructType: (dict, "a mapping"),
}


class Place:
    """A value, with the file, line and field that it came from."""

    def __init__(self, value: Any, source: str = "", path: str = "", line: int = 0) -> None:
        self.value, self.source, self.path, self.line = value, source, path, line

    @classmethod
    def of_document(cls, document: Any, source: str, path: str = "") -> "Place":
        return cls(document, source, path, getattr(document, "line", 0))

    def __getitem__(self, key: str | int) -> "Place":
        has_lines = isinstance(self.value, LinedDict | LinedList)
        line = (has_lines and self.value.line_of(key)) or self.line
        if isinstance(key, int):
            return Place(self.value[key], self.source, f"{self.path}[{key}]", line)
        value = self.value.get(key) if isinstance(self.value, dict) else None
        return Place(value, self.source, f"{self.path}.{key}".lstrip("."), line)

    def __str__(self) -> str:
        where = f"{self.source}:{self.line}" if self.line and self.source else self.source
        return ": ".join(part for part in (where, self.path) if part)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this place in front of an error from the block."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None


def validate(place: Place, expected: type[T]) -> T:
    return msgspec.convert(_conform(place, types.type_info(expected)), expected)


def _options(expected: types.Type) -> Iterator[types.Type]:
    if isinstance(expected, types.UnionType):
        for member in expected.types:
            yield from _options(member)
    elif isinstance(expected, types.Metadata) and not _is_duration(expected):
        yield from _options(expected.type)
    elif not isinstance(expected, types.NoneType):
        yield expected


def _is_duration(expected: types.Type) -> bool:
    schema = getattr(expected, "extra_json_schema", None) or {}
    return schema.get("title") == "Duration"


def _conform(place: Place, expected: types.Type) -> Any:
    value, options = place.value, list(_options(expected))
    if isinstance(options[0], types.AnyType):
        return value
    if _is_duration(options[0]):
        with place.blamed():
            parse_duration(value)
        return value
    for option in options:
        python_type = _PYTHON_TYPES[type(option)][0]
        if isinstance(value, python_type) and isinstance(value, bool) == (python_type is bool):
            return _conform_to(place, option)
    wanted = " or ".join(_PYTHON_TYPES[type(option)][1] for option in options)
    got = "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else ""
    advice = "; put it in quotes" if "text" in wanted and not isinstance(value, list) else ""
    raise place.error(f"expected {wanted}, got {got or quoted(value)}{advice}")


def _conform_to(place: Place, expected: types.Type) -> Any:
    value = place.value
    match expected:
        case types.StructType():
            return _conform_fields(place, expected)
        case types.DictType():
            return {key: _conform(place[key], expected.value_type) for key in value}
        case types.ListType():
            if expected.min_length and not value:
                raise place.error("expected at least one entry")
            return [_conform(place[i], expected.item_type) for i in range(len(value))]
        case types.LiteralType():
            choices = {str(choice).lower(): str(choice) for choice in expected.values}
            if value.lower() not in choices:
                raise place.error(f"expected {' or '.join(choices.values())}, got {quoted(value)}")
            return choices[value.lower()]
        case types.IntType() if expected.ge is not None and value < expected.ge:
            raise place.error(f"expected at least {expected.ge}, got {value}")
    return value


def _conform_fields(place: Place, expected: types.StructType) -> dict[str, Any]:
    fields = {field.encode_name: field for field in expected.fields}
    for key in place.value:
        if key not in fields:
            raise place[key].error(f"unknown key; {suggestion(key, fields)}")
    # As in Kubernetes, a null is the same as leaving the key out.
    given = [key for key, value in place.value.items() if value is not None]
    for key, field in fields.items():
        if field.required and key not in given:
            raise place[key].error("this key is required")
    return {key: _conform(place[key], fields[key].type) for key in given}
