"""From a config file's bytes, or an OperatorStatus's spec, to rules."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from condctl.core.config import written
from condctl.core.config.documents import load_objects
from condctl.core.config.rules import Entry, Rule, check_target_group, refuse_overlap
from condctl.core.config.validation import Place, validate
from condctl.core.model import names
from condctl.core.model.durations import parse_duration
from condctl.core.model.errors import InputError
from condctl.core.model.policy import Policy
from condctl.core.model.resources import KindRef
from condctl.core.model.selectors import EVERYTHING, Selector, parse_selector, structured_selector
from condctl.core.model.text import quoted

_VERSION = r"v[0-9]+(?:(?:alpha|beta)[0-9]+)?"
OPERATOR_STATUS = KindRef("OperatorStatus", written.GROUP, written.API_VERSION.partition("/")[2])


def read_config(data: bytes, source: str) -> list[Rule]:
    """The rules of every Config in the file. Objects of other kinds are passed over."""
    rules = []
    for document in filter(_is_config, load_objects(data, source)):
        place = Place.of_document(document, source)
        config = validate(place, written.Config)
        rules += [_rule(rule, place["targets"][i]) for i, rule in enumerate(config.targets)]
    if not rules:
        raise InputError(
            f"{source}: expected a document with apiVersion: {written.API_VERSION} and kind: Config"
        )
    with Place(None, source).blamed():
        refuse_overlap(rules)
    return rules


def read_entries(spec: written.WorkloadsSection, place: Place) -> tuple[Entry, ...]:
    policy = _policy(spec.policy, Policy(), place["policy"])
    if spec.workloads is None:
        return (Entry(policy=policy),)
    return tuple(_entry(e, policy, place["workloads"][i]) for i, e in enumerate(spec.workloads))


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
    if named and kind.group in (written.GROUP, None):
        return Rule(OPERATOR_STATUS, namespace, name, workloads=(), kstatus=True, reads_spec=True)
    return Rule(kind, namespace, name)


def _is_config(document: dict[str, Any]) -> bool:
    # Generous, so that a Config with a typo in its header is reported and not passed over.
    kind, api_version = str(document.get("kind")).lower(), str(document.get("apiVersion"))
    if api_version.lower().startswith(written.GROUP):
        return kind != "operatorstatus"
    return "targets" in document and kind in ("config", "none")


def _rule(rule: written.TargetRule, place: Place) -> Rule:
    kind = _kind(rule, place)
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
        selector=_selector(rule.selector, place["selector"], placeholders=False) or EVERYTHING,
        prefix=conditions.prefix,
        strategy=write.strategy,
        adopt_from=tuple(write.adopt_from or ()),
    )
    if not result.reads_spec:
        return replace(result, workloads=read_entries(rule, place), kstatus=conditions.kstatus)
    for key in ("workloads", "policy"):
        if place[key].value is not None:
            raise place[key].error("an OperatorStatus takes this from its own spec; remove it here")
    if result.prefix:
        raise place["conditions"]["prefix"].error("an OperatorStatus takes no prefix")
    return result


def _kind(rule: written.TargetRule, place: Place) -> KindRef:
    group, _, version = rule.api_version.rpartition("/")
    with place["apiVersion"].blamed():
        if not re.fullmatch(r"([a-z0-9][-a-z0-9.]*/[a-z][-a-z0-9]*)|v1", rule.api_version):
            raise InputError(f"expected GROUP/VERSION, got {quoted(rule.api_version)}")
        check_target_group(group)
    if not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*", rule.kind):
        raise place["kind"].error(f"expected a kind such as Widget, got {quoted(rule.kind)}")
    return KindRef(rule.kind, group, version)


def _entry(entry: written.WorkloadEntry, policy: Policy, place: Place) -> Entry:
    if (entry.name is not None) + (entry.selector is not None) + entry.owned != 1:
        raise place.error("expected exactly one of name, selector and owned: true")
    with place["name"].blamed():
        name = "" if entry.name is None else names.check_name(entry.name, placeholders=True)
    with place["namespace"].blamed():
        namespace = entry.namespace and names.check_namespace(entry.namespace, placeholders=True)
    return Entry(
        kind=entry.kind,
        name=name,
        selector=_selector(entry.selector, place["selector"], placeholders=True),
        namespace="" if namespace in (None, "{namespace}") else str(namespace),
        optional=entry.optional,
        policy=_policy(entry.policy, policy, place["policy"]),
    )


def _selector(
    value: str | written.LabelSelector | None, place: Place, *, placeholders: bool
) -> Selector | None:
    if value is None:
        return None
    with place.blamed():
        if isinstance(value, str):
            return parse_selector(value, placeholders=placeholders)
        return structured_selector(msgspec.to_builtins(value), placeholders=placeholders)


def _policy(section: written.PolicySection | None, policy: Policy, place: Place) -> Policy:
    if section is None:
        return policy
    if section.degraded_after is not None:
        policy = replace(policy, degraded_after=parse_duration(section.degraded_after))
    if section.unavailable_after is not None:
        policy = replace(policy, unavailable_after=parse_duration(section.unavailable_after))
    for kind in ("progress", "rollout", "reconcile"):
        if (deadline := getattr(section, f"{kind}_deadline")) is not None:
            if not (seconds := parse_duration(deadline)):
                raise place[f"{kind}Deadline"].error("expected a duration longer than zero")
            policy = replace(policy, **{f"{kind}_deadline": seconds})
    if (amount := section.max_unavailable) is not None:
        if isinstance(amount, str) and not re.fullmatch(written.PERCENTAGE, amount):
            raise place["maxUnavailable"].error(
                "expected a count without quotes, or a whole percentage from 0% to 100%, "
                f"got {quoted(amount)}"
            )
        policy = replace(policy, max_unavailable=amount)
    if section.min_available is not None:
        policy = replace(policy, min_available=section.min_available)
    if section.scaled_to_zero is not None:
        policy = replace(policy, zero_is_available=section.scaled_to_zero == "Available")
    return policy
