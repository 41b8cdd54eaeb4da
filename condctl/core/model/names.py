"""What Kubernetes accepts as a name, and the placeholders that may stand in one."""

import re

from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted, suggestion

ALL_NAMESPACES = "*"
KIND_PATTERN = r"[A-Za-z][-A-Za-z0-9]*"
_PLACEHOLDERS = ("{name}", "{namespace}")
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LABEL_WORD = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def has_placeholder(text: str) -> bool:
    return "{" in text


def fill(text: str, name: str, namespace: str) -> str:
    if not has_placeholder(text):
        return text
    return text.replace("{namespace}", namespace).replace("{name}", name)


def _sample(text: str, placeholders: bool) -> str:
    """The text as it could read once filled in."""
    for found in re.findall(r"\{[^{}]*\}", text):
        if not placeholders:
            raise InputError(f"{quoted(found)}: placeholders work only in workload entries")
        if found not in _PLACEHOLDERS:
            hint = suggestion(found, _PLACEHOLDERS)
            raise InputError(f"unknown placeholder {quoted(found)}; {hint}")
    return fill(text, "x", "x")


def check_name(text: str, *, placeholders: bool = False) -> str:
    if len(text) > 253 or not _SUBDOMAIN.fullmatch(_sample(text, placeholders)):
        raise InputError(
            f"expected a name of lower-case letters, digits, '-' and '.', got {quoted(text)}"
        )
    return text


def check_namespace(text: str, *, placeholders: bool = False) -> str:
    if text != ALL_NAMESPACES and (
        len(text) > 63 or not re.fullmatch(_DNS_LABEL, _sample(text, placeholders))
    ):
        raise InputError(
            f"expected a namespace of lower-case letters, digits and '-', got {quoted(text)}"
        )
    return text


def check_label_key(text: str) -> str:
    prefix, slash, word = text.rpartition("/")
    if not _LABEL_WORD.fullmatch(word) or (
        slash and (len(prefix) > 253 or not _SUBDOMAIN.fullmatch(prefix))
    ):
        raise InputError(f"expected a label key such as app or example.com/app, got {quoted(text)}")
    return text


def is_label_value(text: str) -> bool:
    return not text or bool(_LABEL_WORD.fullmatch(text))


def check_label_value(text: str, *, placeholders: bool = False) -> str:
    if not is_label_value(_sample(text, placeholders)):
        raise InputError(
            "expected a label value of at most 63 letters, digits, '-', '_' and '.', "
            f"got {quoted(text)}"
        )
    return text
