"""Reads condctl's own messages back, for an upgrade or a start with no checkpoint."""

import re

from condctl.core.kinds.table import KINDS
from condctl.core.model import messages
from condctl.core.model.conditions import RANK, Reason
from condctl.core.model.prior import Clause
from condctl.core.model.text import CUT

_REASONS = {phrase: reason for reason, phrase in messages.PHRASES.items()}
_REASONS[messages.IS_STUCK_SCALING_DOWN] = Reason.SCALING_STALLED
_SHORTEST_CUT = 8
_LABEL = rf"(?:Owned )?(?:{'|'.join(KINDS)}|[Ww]orkload|Pool|Dependency|Condition)\b"
_CLAUSE = re.compile(
    rf"(?P<label>{_LABEL}.*?) (?P<phrase>{'|'.join([*_REASONS, *messages.WELL])})"
    r"(?: \((?P<counts>[^)]*)\))?(?:: (?P<causes>.*))?"
)


def read_clauses(message: str) -> dict[str, Clause]:
    """What a message says, by the label of each workload that it names."""
    return {
        found["label"]: _clause(found)
        for part in message[:8192].split(messages.SEPARATOR)
        if (found := _CLAUSE.fullmatch(part))
    }


def is_our_wording(message: str) -> bool:
    cut_by_the_schema = message.endswith(CUT) and re.match(_LABEL, message)
    return bool(message in messages.FIXED or cut_by_the_schema or read_clauses(message))


def known_reason(text: str) -> Reason | None:
    """One of condctl's reasons, even where a schema's length limit has cut it short."""
    if text in RANK:
        return Reason(text)
    longer = [reason for reason in Reason if len(text) >= _SHORTEST_CUT and reason.startswith(text)]
    return longer[0] if len(longer) == 1 else None


def _clause(found: re.Match[str]) -> Clause:
    counts = found["counts"] or ""
    revision, left = re.search(r"revision ([^,]+)", counts), re.match(r"[0-9]{1,9}", counts)
    return Clause(
        _REASONS.get(found["phrase"], Reason.AS_EXPECTED),
        revision[1] if revision else "",
        int(left[0]) if left else None,
        found["causes"] or "",
    )
