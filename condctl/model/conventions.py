"""The health of a kind that has no rule, by the words that operators use in a status.

A wrong Current is far worse than an Unknown. So a bad sign counts wherever it is found, and a good
one only near the top.
"""

import re
from collections.abc import Iterator
from typing import Any

from condctl.model.conditions import FALSE, STALLED, TRUE, as_generation
from condctl.model.health import Health, Sign, of_stale_status, shown, worst
from condctl.model.meta import dig

Json = dict[str, Any]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FAULT = _words(
    "fail failed failure failures failing error errors errored err degraded stalled invalid "
    "unhealthy lost red denied rejected aborted crashed crash backoff timeout timedout missing "
    "orphan orphaned conflict conflicts conflicted unavailable unreachable noncompliant exception "
    "fallback unrecoverable recoverable terminal fatal critical expired inconclusive broken "
    "blocked stuck unsupported forbidden unauthorized refused exceeded unable cannot insufficient "
    "offline disconnected corrupt corrupted mismatch violations unschedulable unsuccessful "
    "notfound revoked canceled cancelled misconfigured"
)
_UNDER_WAY = _words(
    "progress progressing reconciling pending creating updating deploying installing provisioning "
    "initializing starting waiting upgrading rolling issuing restoring scaling terminating "
    "deleting stopping migrating applying yellow scheduling unknown pausing restarting remediating "
    "outofsync outdated drifted queued partial partially"
)
# In a phase these name a step that is still to come, as in UpgradeAvailable and InstallReady.
_STEPS = _words(
    "upgrade update install requires approval wait warn warning deleted terminated down"
)
_HELD = _words("paused suspended stopped hibernated hibernation halted")
_ENDED_WELL = _words("succeeded success successful successfully complete completed done finished")
_WELL = _ENDED_WELL | _words(
    "ready available healthy synced synchronized established installed deployed reconciled "
    "accepted programmed resolved applied valid active running bound compliant admitted "
    "provisioned promoted green ok online normal configured connected enforced issued published "
    "registered stable serving operational reachable verified insync uptodate passed"
)
# A condition of such a name is only a first step, but a phase that stops there is the last.
_WELL_AS_A_PHASE = _words("created initialized enabled attached atlatestknown good live")
_NEGATION = _words("not no non without")
_PHRASES = re.compile(
    r"\b(not found|timed out|back off|out of sync|in sync|up to date|at latest known)\b"
)
# For a kind whose name ends in one of these, to be running is not to be done.
_RUNS_ONCE = _words("run job backup restore experiment workflow migration snapshot task build")
_STATE_KEYS = _words("phase state status health compliant result")
_ERROR_KEY = re.compile(r"(?i)(error|errors|errormessage|failure(message|reason))$")
# What such a field holds is past, or only asked for.
_NOT_NOW = _words(
    "history previous last desired expected events transition transitions phases revisions spec"
)
_SUSPENDERS = ("suspend", "suspended", "pause", "paused", "hibernate", "stopped")
_PARTS, _WHOLES = ("ready", "available", "updated", "healthy"), ("desired", "total", "")
_MOST_ITEMS, _DEEPEST = 200, 4


def by_convention(body: Json) -> Sign:
    status = body["status"] if isinstance(body.get("status"), dict) else {}
    for place in ("spec", "spec.updateStrategy", "spec.updateStrategy.rollingUpdate"):
        for key in _SUSPENDERS:
            if dig(body, *place.split("."), key) is True:
                return Sign(Health.SUSPENDED, f"{place}.{key} is true")
    if stale := of_stale_status(body):
        return stale
    generation = as_generation(dig(body, "metadata", "generation")) or 0
    runs_once = not _RUNS_ONCE.isdisjoint(_split(body.get("kind"))[-1:])
    signs = [*_of_spec(body.get("spec"), status)]
    for path, part in _parts(status, ()):
        found = (
            *_of_conditions(part, generation),
            *_of_fields(part, path, runs_once),
            *_of_counts(part),
        )
        signs += (sign for sign in found if len(path) < 3 or sign.health is not Health.CURRENT)
    # Crossplane's resources are Synced long before the cloud has made them.
    if "atProvider" in status and not any(c.get("type") == "Ready" for c in _conditions(status)):
        signs.append(Sign(Health.IN_PROGRESS, "it is not Ready yet"))
    nothing = "its status fits no convention" if status else "it has no status"
    return worst(signs, Sign(Health.UNKNOWN, nothing))


def _split(text: object) -> list[str]:
    """The words of CamelCase or of a phrase. A prefix such as example.com/ is dropped."""
    name = str(text or "")[:200].rpartition("/")[2]
    spaced = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)).lower()
    return _PHRASES.sub(lambda phrase: phrase[0].replace(" ", ""), spaced).split()


def _names_a_fault(words: list[str]) -> bool:
    """NoErrors does not."""
    at = next((index for index, word in enumerate(words) if word in _FAULT), None)
    return at is not None and _NEGATION.isdisjoint(words[:at])


def _parts(part: Json, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Json]]:
    """The status, and each mapping in it that is about the present."""
    yield path, part
    for key, value in list(part.items())[:_MOST_ITEMS] if len(path) < _DEEPEST else ():
        # A cloud's own fields are in the cloud's own words.
        if key in ("conditions", "atProvider") or not _NOT_NOW.isdisjoint(_split(key)):
            continue
        for inner in value[:_MOST_ITEMS] if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                yield from _parts(inner, (*path, key))


def _conditions(part: Json) -> list[Json]:
    found = part.get("conditions")
    listed = found[:_MOST_ITEMS] if isinstance(found, list) else ()
    return [entry for entry in listed if isinstance(entry, dict)]


def _of_conditions(part: Json, generation: int) -> Iterator[Sign]:
    for entry in _conditions(part):
        name, value, reason = entry.get("type"), str(entry.get("status")), entry.get("reason")
        health = _of_condition(_split(name), value.capitalize(), _split(reason))
        seen = as_generation(entry.get("observedGeneration"))
        if health is Health.CURRENT and seen and seen < generation:
            yield Sign(Health.IN_PROGRESS, f"{shown(name)} is about an earlier spec")
        elif health:
            # Helm and Flux give up on Stalled, which is how a controller says that it has too.
            yield Sign.by(health, entry, is_final=name == STALLED and seen in (None, generation))


def _of_condition(name: list[str], value: str, reason: list[str]) -> Health | None:
    if not name:
        return None
    last, is_negated = name[-1], not _NEGATION.isdisjoint(name)
    is_about_a_fault = not _FAULT.isdisjoint([name[0], last] if last in _WELL else name)
    if is_about_a_fault != (is_negated and (is_about_a_fault or last in _WELL)):
        return Health.FAILED if value == TRUE else None
    if last in _HELD:
        return Health.SUSPENDED if value == TRUE and len(name) == 1 else None
    if value == FALSE and _names_a_fault(reason):
        return Health.FAILED
    if last not in _WELL:
        # A Deployment, and what copies it, stays Progressing once it is done.
        is_under_way = value == TRUE and not _UNDER_WAY.isdisjoint(name)
        return Health.IN_PROGRESS if is_under_way and _WELL.isdisjoint(reason) else None
    return _of_true(name, reason) if value == TRUE else _of_untrue(name, reason)


def _of_true(name: list[str], reason: list[str]) -> Health | None:
    # Some call a run Complete however it ended, and say how in the reason.
    if _names_a_fault(reason) and not {"failed", "error", "failure"}.isdisjoint(reason):
        return Health.FAILED
    if not {"update", "upgrade"}.isdisjoint(name) and name[-1] == "available":
        return None
    # To an operator that runs playbooks, Running for the reason Running is a reconcile.
    is_under_way = "partially" in name or name == reason == ["running"]
    return Health.IN_PROGRESS if is_under_way else Health.CURRENT


def _of_untrue(name: list[str], reason: list[str]) -> Health | None:
    if not _HELD.isdisjoint(reason):
        return Health.SUSPENDED
    if reason[-3:] == ["scaled", "to", "zero"]:
        return Health.CURRENT
    # A part that is switched off is not missed, and an autoscaler is inactive while it is idle.
    is_off = len(name) > 1 and not {"disabled", "skipped", "update", "upgrade"}.isdisjoint(
        (*reason, name[0])
    )
    return None if is_off or name[-1] == "active" else Health.IN_PROGRESS


def _of_fields(part: Json, path: tuple[str, ...], runs_once: bool) -> Iterator[Sign]:
    for key, value in list(part.items())[:_MOST_ITEMS]:
        words, where = _split(key), shown(".".join((*path, key)))
        if not words or (not _NOT_NOW.isdisjoint(words) and "observed" not in words):
            continue
        if isinstance(value, bool) or value in (TRUE, FALSE):
            if health := _of_flag(words, str(value) == TRUE):
                yield Sign(health, f"{where} is {str(value).lower()}")
        elif _ERROR_KEY.search(key) and value and not path:
            yield Sign(Health.FAILED, f"{where} is set")
        elif isinstance(value, str) and words[-1] in _STATE_KEYS:
            health = _of_state(_split(value), runs_once)
            if health:
                yield Sign(health, f"{where} is {shown(' '.join(value.split()[:1]))}")


def _of_flag(words: list[str], value: bool) -> Health | None:
    if words in (["abort"], ["aborted"], ["failed"], ["degraded"]):
        return Health.FAILED if value else None
    if words[-1] in ("pause", "paused", "suspended"):
        return Health.SUSPENDED if value else None
    if words[-1] not in ("ready", "healthy") and words not in (
        ["ready", "to", "use"],
        ["available"],
    ):
        return None
    if not value:
        return Health.IN_PROGRESS
    # One part that is ready says nothing of the whole.
    return Health.CURRENT if words[0] in ("ready", "healthy", "available", "is") else None


def _of_state(words: list[str], runs_once: bool) -> Health | None:
    found, last = set(words), "".join(words[-1:])
    if _names_a_fault(words):
        return Health.FAILED
    if found & _HELD:
        return Health.SUSPENDED
    if last in _ENDED_WELL and not found & (_NEGATION | {"partially"}):
        return Health.CURRENT
    is_denied = bool(found & _NEGATION) or any(w.removeprefix("un") in _WELL for w in found - _WELL)
    is_a_step = any(word.endswith("ing") and (runs_once or word not in _WELL) for word in words)
    if is_denied or is_a_step or found & (_UNDER_WAY | _STEPS):
        return Health.IN_PROGRESS
    is_well = last in _WELL or "healthy" in found or (last in _WELL_AS_A_PHASE and not runs_once)
    return Health.CURRENT if is_well else None


def _of_counts(part: Json) -> Iterator[Sign]:
    """readyReplicas goes with replicas, numberReady with desiredNumberScheduled, and so on."""
    numbers = {key: value for key, value in part.items() if type(value) is int}
    by_words = {tuple(_split(key)): value for key, value in numbers.items()}
    for key, have in numbers.items():
        words = _split(key)
        if have and "unavailable" in words and "max" not in words:
            yield Sign(Health.IN_PROGRESS, f"{shown(key)} is not 0")
        if not (which := [word for word in words if word in _PARTS]) or "expected" in words:
            continue
        noun = [word for word in words if word not in _PARTS]
        wholes = [(*filter(None, [whole]), *noun) for whole in _WHOLES]
        if noun in ([], ["number"]):
            wholes += [("size",), ("desired", "number", "scheduled")]
        want = by_words.get(
            ("expected", *words), next((by_words[w] for w in wholes if w in by_words), None)
        )
        if want is not None and have < want:
            yield Sign(Health.IN_PROGRESS, f"{shown(key)} is too low")
        elif want is not None and "updated" not in which:
            yield Sign(Health.CURRENT)
    # Go leaves out a count of zero.
    if (
        numbers.get("updatedReplicas")
        and not {"readyReplicas", "availableReplicas"} & numbers.keys()
    ):
        yield Sign(Health.IN_PROGRESS, "no replica is ready")
    for key, value in part.items():
        is_count = isinstance(value, str) and not {"ready", "replicas"}.isdisjoint(_split(key))
        if is_count and (found := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", value)):
            is_whole = int(found[1]) >= int(found[2])
            yield (
                Sign(Health.CURRENT)
                if is_whole
                else Sign(Health.IN_PROGRESS, f"{shown(key)} is too low")
            )


def _of_spec(spec: object, status: Json) -> Iterator[Sign]:
    """A status can be whole by its own counts, and still behind what the spec asks for."""
    wanted = dig(spec, "replicas")
    for key in ("readyReplicas", "availableReplicas"):
        have = status.get(key)
        is_unasked = wanted is None and "replicas" not in status
        if type(have) is int and (
            have == 0 if is_unasked else type(wanted) is int and have < wanted
        ):
            yield Sign(Health.IN_PROGRESS, f"{key} is too low")
