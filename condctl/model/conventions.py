"""The health of a kind that has no rule of its own, judged by the words in its status.

Operators agree on no schema, but they do share a vocabulary: Ready, Degraded, `phase: Failed` and
so on. Calling a broken object Current is far worse than calling it Unknown, so a bad sign counts
wherever it is found, and a good sign only near the top of the status.

An object is read in two steps, `read_fields` and then `judge`. A target keeps the small result of
the first step in place of its whole status, and condctl's own conditions are taken out before the
second.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from condctl.model.conditions import FALSE, READY, STALLED, TRUE, as_generation
from condctl.model.health import Health, Sign, one_line, shown, worst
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
# These are the only fields of a spec that the conventions look at.
SPEC_FIELDS = (*_SUSPENDERS, "updateStrategy", "replicas")
_PARTS, _WHOLES = ("ready", "available", "updated", "healthy"), ("desired", "total", "")
_MOST_ITEMS, _DEEPEST = 200, 4
# When a condition of one of these types is False, the object says that it is well as a whole.
_SUMMARY_TYPES = ("Degraded", "Failing")
# A field whose name ends like this explains the phase beside it. The best comes first.
_EXPLAINING = ("message", "error", "reason", "description")
_SWITCHED_OFF = _words("disabled skipped")
_SPEC_NOT_SEEN = Sign(Health.IN_PROGRESS, "its controller has not seen its latest spec")


class Fields(Struct, frozen=True, gc=False):
    """What an object says about its health outside of status.conditions."""

    # The worst sign among the other fields of its status and its spec, if they give any.
    sign: Sign | None = None
    # Crossplane's resources are Synced long before the cloud has made them, so only Ready counts.
    needs_ready: bool = False
    has_status: bool = False
    # Its spec asks the controller to stop, so nothing in its status is expected to be current.
    suspension: Sign | None = None


def by_convention(body: Json) -> Sign:
    return judge(read_fields(body), *_conditions_and_generations(body))


def of_stale_status(body: Json) -> Sign | None:
    """Whatever a status says, it may be about the spec before."""
    return _if_stale(*_conditions_and_generations(body))


def _conditions_and_generations(body: Json) -> tuple[list[Json], int, int | None]:
    generation = as_generation(dig(body, "metadata", "generation")) or 0
    observed = as_generation(dig(body, "status", "observedGeneration"))
    return conditions_in(body.get("status")), generation, observed


def _if_stale(conditions: Sequence[Json], generation: int, observed: int | None) -> Sign | None:
    seen = observed_generation(conditions, generation, observed)
    return _SPEC_NOT_SEEN if seen is not None and seen < generation else None


def read_fields(body: Json) -> Fields:
    status = body["status"] if isinstance(body.get("status"), dict) else {}
    for place in ("spec", "spec.updateStrategy", "spec.updateStrategy.rollingUpdate"):
        for key in _SUSPENDERS:
            if dig(body, *place.split("."), key) is True:
                return Fields(suspension=Sign(Health.SUSPENDED, f"{place}.{key} is true"))
    generation = as_generation(dig(body, "metadata", "generation")) or 0
    runs_once = not _RUNS_ONCE.isdisjoint(_split(body.get("kind"))[-1:])
    signs = [*_of_spec(body.get("spec"), status)]
    for path, part in _parts(status, ()):
        found = (
            *_of_conditions(conditions_in(part) if path else (), generation),
            *_of_fields(part, path, runs_once),
            *_of_counts(part),
        )
        signs += (sign for sign in found if len(path) < 3 or sign.health is not Health.CURRENT)
    has_status = bool(status.keys() - {"conditions"})
    return Fields(worst(signs, None), "atProvider" in status, has_status)


def judge(
    fields: Fields, conditions: Sequence[Json], generation: int, observed: int | None
) -> Sign:
    """The health of an object at this metadata.generation and status.observedGeneration."""
    if fields.suspension:
        return fields.suspension
    if stale := _if_stale(conditions, generation, observed):
        return stale
    signs = [*_of_conditions(conditions, generation), *filter(None, [fields.sign])]
    if fields.needs_ready and not any(entry.get("type") == READY for entry in conditions):
        signs.append(Sign(Health.IN_PROGRESS, "it is not Ready yet"))
    has_status = fields.has_status or conditions
    nothing = "its status fits no convention" if has_status else "it has no status"
    return worst(signs, Sign(Health.UNKNOWN, nothing))


def observed_generation(
    conditions: Sequence[Json], generation: int, observed: int | None
) -> int | None:
    """The latest generation that an object's controller has dealt with, if it says.

    `observed` is status.observedGeneration. A controller that has no such field may keep one in
    each condition instead, as metav1.Condition does, and then the highest of those counts.
    """
    if observed is None:
        # Go writes a zero for a condition whose generation was never set.
        return max(filter(None, map(_generation_of, conditions)), default=None)
    # Flux, for one, moves the field only on success. To refuse a spec is to have seen it.
    has_refused = observed < generation and any(
        _generation_of(entry) == generation and is_failure(entry) for entry in conditions
    )
    return generation if has_refused else observed


def is_failure(entry: Json) -> bool:
    """Whether this one condition reports a failure, whatever else the status says."""
    return _health_of(entry) is Health.FAILED


def conditions_in(status: object) -> list[Json]:
    found = dig(status, "conditions")
    listed = found[:_MOST_ITEMS] if isinstance(found, list) else ()
    return [entry for entry in listed if isinstance(entry, dict)]


def _split(text: object) -> list[str]:
    """The words of CamelCase or of a phrase. A prefix such as example.com/ is dropped."""
    return list(_words_of(str(text or "")[:200]))


@lru_cache(maxsize=2048)  # The objects of one kind all use the same keys, types and reasons.
def _words_of(text: str) -> tuple[str, ...]:
    name = text.rpartition("/")[2]
    spaced = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)).lower()
    return tuple(_PHRASES.sub(lambda phrase: phrase[0].replace(" ", ""), spaced).split())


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


def _of_conditions(conditions: Sequence[Json], generation: int) -> Iterator[Sign]:
    def is_outdated(entry: Json) -> bool:
        return (_generation_of(entry) or generation) < generation

    is_well_as_a_whole = any(
        entry.get("type") in _SUMMARY_TYPES
        and _status_of(entry) == FALSE
        and not is_outdated(entry)
        for entry in conditions
    )
    for entry in conditions:
        name, health = entry.get("type"), _health_of(entry)
        if is_well_as_a_whole and is_side_condition(name) and _status_of(entry) == FALSE:
            continue
        if health is Health.CURRENT and is_outdated(entry):
            yield Sign(Health.IN_PROGRESS, f"{shown(name)} is about an earlier spec")
        elif health:
            # Helm and Flux give up on Stalled, which is how a controller says that it has too.
            has_given_up = name == STALLED and _generation_of(entry) in (None, generation)
            yield Sign.by(health, entry, is_final=has_given_up)


def is_side_condition(name: object) -> bool:
    """Whether a type is about one part or feature, as BackupReady is, and Ready is not."""
    words = _split(name)
    is_one_main_word = len(words) == 1 and (words[0] in _WELL or words[0] == "progressing")
    is_about_the_spec = any(word.startswith(("reconcil", "spec", "valid")) for word in words)
    return not (is_one_main_word or is_about_the_spec)


def _generation_of(entry: Json) -> int | None:
    return as_generation(entry.get("observedGeneration"))


def _status_of(entry: Json) -> str:
    return str(entry.get("status")).capitalize()


def _health_of(entry: Json) -> Health | None:
    return _of_condition(_split(entry.get("type")), _status_of(entry), _split(entry.get("reason")))


def _of_condition(name: list[str], value: str, reason: list[str]) -> Health | None:
    if not name:
        return None
    last, is_negated = name[-1], not _NEGATION.isdisjoint(name)
    is_about_a_fault = not _FAULT.isdisjoint([name[0], last] if last in _WELL else name)
    if is_about_a_fault != (is_negated and (is_about_a_fault or last in _WELL)):
        return Health.FAILED if value == TRUE else None
    if last in _HELD:
        return Health.SUSPENDED if value == TRUE and len(name) == 1 else None
    is_switched_off = len(name) > 1 and not _SWITCHED_OFF.isdisjoint(reason)
    if value != TRUE and is_switched_off:
        return None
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
    # Nothing is amiss when no update is on offer, or when an idle autoscaler is inactive.
    is_about_updates = len(name) > 1 and not {"update", "upgrade"}.isdisjoint((*reason, name[0]))
    return None if is_about_updates or name[-1] == "active" else Health.IN_PROGRESS


def _of_fields(part: Json, path: tuple[str, ...], runs_once: bool) -> Iterator[Sign]:
    for key, value in list(part.items())[:_MOST_ITEMS]:
        words, where = _split(key), shown(".".join((*path, key)))
        if not words or (not _NOT_NOW.isdisjoint(words) and "observed" not in words):
            continue
        if isinstance(value, bool) or value in (TRUE, FALSE):
            if health := _of_flag(words, str(value) == TRUE):
                yield Sign(health, f"{where} is {str(value).lower()}")
        elif _ERROR_KEY.search(key) and value and not path:
            yield Sign(Health.FAILED, f"{where} is set", _explanation_in(value))
        elif isinstance(value, str) and words[-1] in _STATE_KEYS:
            health = _of_state(_split(value), runs_once)
            if health:
                sign = Sign(health, f"{where} is {shown(' '.join(value.split()[:1]))}")
                is_failed = health is Health.FAILED
                yield replace(sign, detail=_explanation_in(part)) if is_failed else sign


def _explanation_in(value: object) -> str:
    """The controller's own words in an error field, or beside a phase that says Failed."""
    if isinstance(value, list):
        value = value[0] if value else ""
    if isinstance(value, dict):
        texts = {key: text for key, text in value.items() if isinstance(text, str) and text}
        keys = (key for ending in _EXPLAINING for key in texts if key.lower().endswith(ending))
        value = texts.get(next(keys, ""))
    return one_line(value) if isinstance(value, str) else ""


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
