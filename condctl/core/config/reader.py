"""From a config file's bytes, or an OperatorStatus's spec, to rules."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from condctl.core.config import written
from condctl.core.config.documents import load_objects
from condctl.core.config.entries import (
    read_entries,
    read_expression,
    read_kind,
    read_needs,
    read_policy,
    read_selector,
)
from condctl.core.config.rules import Destination, Rule, check_target_group, refuse_overlap
from condctl.core.config.validation import Place, validate
from condctl.core.model import names
from condctl.core.model.errors import InputError
from condctl.core.model.policy import Policy
from condctl.core.model.resources import OPERATOR_STATUSES, KindRef
from condctl.core.model.selectors import EVERYTHING
from condctl.core.model.text import quoted

_VERSION = r"v[0-9]+(?:(?:alpha|beta)[0-9]+)?"
OPERATOR_STATUS = OPERATOR_STATUSES.ref


def read_config(data: bytes, source: str) -> list[Rule]:
    """The rules of every Config in the file. Objects of other kinds are passed over."""
    objects = load_objects(data, source, is_config=True)
    return _read_documents(filter(_is_config, objects), source)


def read_mapping(config: Mapping[str, Any]) -> list[Rule]:
    """The rules of a config that a program has built."""

    def as_plain(value: object) -> object:
        if not isinstance(value, Mapping):
            raise TypeError(f"{type(value).__name__} is not a type that a config can hold")
        return dict(value)

    try:
        # As JSON it is a copy, and holds only what a file could.
        plain = msgspec.json.decode(msgspec.json.encode(config, enc_hook=as_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"config: {error}") from None
    return _read_documents(
        [{"apiVersion": written.API_VERSION, "kind": "Config"} | plain], "config"
    )


def _read_documents(documents: Iterable[Any], source: str) -> list[Rule]:
    rules = []
    for document in documents:
        place = Place.of_document(document, source)
        config = validate(place, written.Config)
        rules += [read_rule(rule, place["targets"][i]) for i, rule in enumerate(config.targets)]
    if not rules:
        raise InputError(
            f"{source}: expected a document with apiVersion: {written.API_VERSION} and kind: Config"
        )
    with Place(None, source).blamed():
        refuse_overlap(rules)
    return rules


def parse_reference(text: str) -> tuple[KindRef, str]:
    """RESOURCE[.VERSION][.GROUP][/NAME], as kubectl takes it."""
    found = re.fullmatch(
        rf"([a-z][-a-z0-9]*)(?:(?:\.({_VERSION}))?\.([a-z0-9][-a-z0-9.]*))?",
        text.partition("/")[0].lower(),
    )
    if not found:
        raise InputError(
            f"expected RESOURCE[/NAME], such as widgets.example.com/main, got {quoted(text)}"
        )
    name = names.check_name(text.partition("/")[2]) if "/" in text else ""
    return KindRef(found[1], found[3], found[2] or ""), name


def rule_for(kind: KindRef, name: str = "", namespace: str = "") -> Rule:
    """The default rule for a kind of target. Only this knows that OperatorStatus is special."""
    named = kind.name.lower() in ("operatorstatus", "operatorstatuses", "opstatus")
    if named and kind.may_be_in(written.GROUP):
        return Rule(OPERATOR_STATUS, namespace, name, workloads=(), kstatus=True, reads_spec=True)
    return Rule(kind, namespace, name)


def _is_config(document: dict[str, Any]) -> bool:
    # Generous, so that a Config with a typo in its header is reported and not passed over.
    kind, api_version = str(document.get("kind")).lower(), str(document.get("apiVersion"))
    if api_version.lower().startswith(written.GROUP):
        return kind != "operatorstatus"
    return "targets" in document and kind in ("config", "none")


def read_rule(rule: written.TargetRule, place: Place) -> Rule:
    kind = read_kind(rule.api_version, rule.kind, place)
    with place["apiVersion"].blamed():
        check_target_group(kind.group)
    conditions = rule.conditions or written.ConditionsSection()
    write = rule.write or written.WriteSection()
    if not re.fullmatch(r"([A-Za-z][A-Za-z0-9]{0,49})?", conditions.prefix):
        raise place["conditions"]["prefix"].error(
            f"expected up to 50 letters and digits, such as Web, got {quoted(conditions.prefix)}"
        )
    if rule.name is not None and rule.selector is not None:
        raise place.error("expected name or selector, not both")
    with place["name"].blamed():
        name = "" if rule.name is None else names.check_name(rule.name)
    with place["namespace"].blamed():
        namespace = names.check_namespace(rule.namespace) if rule.namespace else ""
    result = replace(
        rule_for(kind, name, namespace),
        selector=read_selector(rule.selector, place["selector"], placeholders=False) or EVERYTHING,
        prefix=conditions.prefix,
        strategy=write.strategy,
        adopt_from=tuple(write.adopt_from or ()),
    )
    if not result.reads_spec:
        to = Destination(write.to)
        if to is Destination.COMPANION and (result.prefix or result.adopt_from):
            raise place["write"]["to"].error("a companion takes no prefix and no adoptFrom")
        return replace(
            result,
            workloads=read_entries(rule, place),
            needs=read_needs(rule, place),
            policy=read_policy(rule.policy, Policy(), place["policy"])
            if conditions.include
            else Policy(),
            kstatus=conditions.kstatus or to is Destination.COMPANION,
            suspend_when=read_expression(rule.suspend_when, place["suspendWhen"]),
            include=_patterns(conditions.include or [], place["conditions"]["include"]),
            to=to,
            versions=write.versions,
        )
    for key in ("workloads", "needs", "policy"):
        if place[key].value is not None:
            raise place[key].error("an OperatorStatus takes this from its own spec; remove it here")
    for given, at in (
        (result.prefix, place["conditions"]["prefix"]),
        (conditions.include, place["conditions"]["include"]),
        (rule.suspend_when, place["suspendWhen"]),
        (write.to != Destination.TARGET, place["write"]["to"]),
    ):
        if given:
            raise at.error(f"an OperatorStatus takes no {at.path.rpartition('.')[2]}")
    return result


def _patterns(patterns: list[str], place: Place) -> tuple[str, ...]:
    for index, pattern in enumerate(patterns):
        if not re.fullmatch(r"[-\w./*]{1,316}", pattern, re.ASCII):
            raise place[index].error(f"expected a condition's type, got {quoted(pattern)}")
    return tuple(patterns)
