"""From the written `workloads`, `needs` and `policy` of a rule or a spec, to entries."""

import re

import msgspec
from msgspec.structs import replace

from condctl.core.config import written
from condctl.core.config.rules import ALL_OWNED, Entry
from condctl.core.config.validation import Place
from condctl.core.kinds.built_in import built_in_spelling
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import ANY_KIND, DEFAULT_KIND
from condctl.core.model import names
from condctl.core.model.durations import parse_duration
from condctl.core.model.expressions import check_expression
from condctl.core.model.policy import Policy
from condctl.core.model.resources import KindRef
from condctl.core.model.selectors import Selector, parse_selector, structured_selector
from condctl.core.model.text import quoted


def read_entries(spec: written.WorkloadsSection, place: Place) -> tuple[Entry, ...]:
    policy = read_policy(spec.policy, Policy(), place["policy"])
    if spec.workloads is None:
        return (replace(ALL_OWNED, policy=policy),)
    return tuple(_workload(e, policy, place["workloads"][i]) for i, e in enumerate(spec.workloads))


def read_needs(spec: written.WorkloadsSection, place: Place) -> tuple[Entry, ...]:
    policy = read_policy(spec.policy, Policy(), place["policy"])
    return tuple(_need(e, policy, place["needs"][i]) for i, e in enumerate(spec.needs or ()))


def read_kind(api_version: str, kind: str, place: Place) -> KindRef:
    group, _, version = api_version.rpartition("/")
    if not re.fullmatch(r"([a-z0-9][-a-z0-9.]*/[a-z][-a-z0-9]*)|v1", api_version):
        raise place["apiVersion"].error(f"expected GROUP/VERSION, got {quoted(api_version)}")
    if not re.fullmatch(names.KIND_PATTERN, kind):
        raise place["kind"].error(f"expected a kind such as Widget, got {quoted(kind)}")
    return KindRef(built_in_spelling(group, kind), group, version)


def read_expression(text: str | None, place: Place) -> str:
    with place.blamed():
        return "" if text is None else check_expression(text)


def _workload(entry: written.WorkloadEntry, policy: Policy, place: Place) -> Entry:
    release = entry.helm_release
    # A selector beside a release adds to what that finds.
    ways = (entry.name is not None) + entry.owned + (entry.selector is not None or bool(release))
    if ways != 1:
        raise place.error("expected exactly one of name, selector, helmRelease and owned: true")
    with place["helmRelease"].blamed():
        release = "" if release is None else names.check_name(release, placeholders=True)
    if entry.desired is not None and not entry.pool:
        raise place["desired"].error("it needs pool: true")
    if not re.fullmatch(r"[-\w./]{0,253}", entry.version_name or "", re.ASCII):
        raise place["versionName"].error("expected a name such as operator")
    is_default = bool(release) and entry.kind is None
    return replace(
        _found_by(entry, policy, place),
        kind=entry.kind or (ANY_KIND if is_default else DEFAULT_KIND),
        helm_release=release,
        is_default=is_default,
        pool=entry.pool,
        desired=read_expression(entry.desired, place["desired"]),
        version_name=entry.version_name or "",
    )


def _need(entry: written.NeedEntry, policy: Policy, place: Place) -> Entry:
    if (entry.name is not None) + (entry.selector is not None) + entry.owned != 1:
        raise place.error("expected exactly one of name, selector and owned: true")
    source = Source(
        read_kind(entry.api_version, entry.kind, place),
        current=read_expression(entry.current, place["current"]),
        failed=read_expression(entry.failed, place["failed"]),
        in_progress=read_expression(entry.in_progress, place["inProgress"]),
    )
    known = source.known_resource
    if known and known.metadata_only and (source.current or source.failed or source.in_progress):
        raise place.error(f"a {known.kind}'s content is never read, so it takes no expression")
    return replace(_found_by(entry, policy, place), kind=source.ref.name, source=source)


def _found_by(entry: written.Finder, policy: Policy, place: Place) -> Entry:
    if entry.through and not entry.owned:
        raise place["through"].error("it needs owned: true")
    with place["name"].blamed():
        name = "" if entry.name is None else names.check_name(entry.name, placeholders=True)
    with place["namespace"].blamed():
        namespace = entry.namespace and names.check_namespace(entry.namespace, placeholders=True)
    return Entry(
        name=name,
        selector=read_selector(entry.selector, place["selector"], placeholders=True),
        namespace="" if namespace in (None, "{namespace}") else str(namespace),
        optional=entry.optional,
        policy=read_policy(entry.policy, policy, place["policy"]),
        through=tuple(
            read_kind(owner.api_version, owner.kind, place["through"][index])
            for index, owner in enumerate(entry.through or ())
        ),
    )


def read_selector(
    value: str | written.LabelSelector | None, place: Place, *, placeholders: bool
) -> Selector | None:
    if value is None:
        return None
    with place.blamed():
        if isinstance(value, str):
            return parse_selector(value, placeholders=placeholders)
        return structured_selector(msgspec.to_builtins(value), placeholders=placeholders)


def read_policy(section: written.PolicySection | None, policy: Policy, place: Place) -> Policy:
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
