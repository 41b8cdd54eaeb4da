"""Which other objects a target's entries need to be read, beside their workloads."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

from condctl.core.config.rules import Destination, Entry, Rule
from condctl.core.kinds.built_in import ENDPOINT_SLICES, SECRETS, SERVICE_LABEL, SERVICES
from condctl.core.kinds.related import Purpose, Related, Source
from condctl.core.model.resources import OPERATOR_STATUSES, KindRef
from condctl.core.model.selectors import Requirement, Selector
from condctl.core.model.targets import COMPANION_LABEL, Target
from condctl.core.select.queries import Query, queries_for
from condctl.core.select.scopes import Scope, entry_scope

# This stands where a query has nothing to look for yet. No uid or label value is empty.
NOBODY = ("",)
_ENDPOINTS = Source(ENDPOINT_SLICES.ref, Purpose.ENDPOINTS)
_COMPANION = Entry(OPERATOR_STATUSES.kind, source=Source(OPERATOR_STATUSES.ref, Purpose.COMPANION))
_RELEASES = Entry(SECRETS.kind, source=Source(SECRETS.ref, Purpose.RELEASE))


def owner_entry(entry: Entry, kind: KindRef) -> Entry:
    return Entry(kind.name, namespace=entry.namespace, source=Source(kind, Purpose.OWNER))


def helpers(rule: Rule, entries: Sequence[Entry]) -> list[Entry]:
    """The entries that nobody wrote, but that these take."""
    found = [owner_entry(entry, kind) for entry in entries for kind in entry.through]
    found += [
        Entry(ENDPOINT_SLICES.kind, namespace=entry.namespace, source=_ENDPOINTS)
        for entry in entries
        if entry.source and entry.source.known_resource == SERVICES
    ]
    return [*dict.fromkeys(found), *[_COMPANION] * (rule.to is Destination.COMPANION)]


def helper_query(entry: Entry, rule: Rule, target: Target, seen: Collection[Related]) -> Query:
    """It widens as the objects that it leads from are seen."""
    purpose = entry.source and entry.source.purpose
    between = [r for r in seen if purpose is Purpose.OWNER and r.source.purpose is Purpose.OWNER]
    [query] = queries_for(entry, rule, target, (target.uid, *owned_by(target, between)))
    if purpose is not Purpose.ENDPOINTS:
        return query
    services = sorted({r.name for r in seen if r.source.known_resource == SERVICES})
    selector = Selector((Requirement(SERVICE_LABEL, "in", tuple(services) or NOBODY),))
    return Query(entry, entry.kind, query.namespace, selector=selector)


def release_query(namespace: str, release: str) -> Query:
    wanted = [Requirement("name", "in", (release,)), Requirement("owner", "in", ("helm",))]
    return Query(_RELEASES, SECRETS.kind, namespace, selector=Selector.of(wanted))


def owned_by(target: Target, candidates: Iterable[Related]) -> tuple[str, ...]:
    """The uids of those that the target owns, directly or by way of each other."""
    found, left = {target.uid}, list(candidates)
    while reached := [one for one in left if not found.isdisjoint(one.owners)]:
        found.update(one.uid for one in reached)
        left = [one for one in left if one.uid not in found]
    return tuple(sorted(found - {target.uid}))


def related_scope(rule: Rule, query: Query) -> Scope:
    """What to watch for this query. Most scopes are the same for all of a rule's targets."""
    source = query.entry.source
    known = source and source.known_resource
    if source and source.purpose is Purpose.COMPANION:
        return Scope(rule.namespace, selector=Selector((Requirement(COMPANION_LABEL, "exists"),)))
    if source and source.purpose is Purpose.RELEASE and query.selector:
        return Scope(query.namespace, selector=query.selector)
    if known and known.metadata_only and query.name:
        return Scope(query.namespace, query.name)
    return entry_scope(rule, query.entry)


def companion_name(kind: str, name: str) -> str:
    whole = f"{kind.lower()}-{name}"
    if len(whole) <= 253:
        return whole
    return f"{whole[:240].rstrip('.-')}-{hashlib.sha256(whole.encode()).hexdigest()[:10]}"
