"""Which stored conditions are condctl's, so that it removes no others and believes no others.

On a list without keys managedFields cannot say, so the wording has to. Nothing else is taken
from a message.
"""

import re

from condctl.core.config.rules import Rule
from condctl.core.kinds.table import KINDS
from condctl.core.model import messages
from condctl.core.model.conditions import AVAILABLE, KSTATUS_TYPES, RANK, Condition, Reason
from condctl.core.model.ownership import MANAGER, other_managers
from condctl.core.model.targets import Target
from condctl.core.model.text import CUT

_SHORTEST_CUT = 8
_SUBJECT = rf"(?:Owned )?(?:{'|'.join(KINDS)}|[Ww]orkload|Pool|Dependency|Condition)\b"
_PHRASES = "|".join([*messages.PHRASES.values(), messages.IS_STUCK_SCALING_DOWN, *messages.WELL])
_OUR_WORDS = re.compile(rf"{_SUBJECT}(?:[^;]*? (?:{_PHRASES})(?:$|[;:]| \()|.*{re.escape(CUT)}$)")


def known_reason(text: str) -> Reason | None:
    """One of condctl's reasons, even where a schema's length limit has cut it short."""
    if text in RANK:
        return Reason(text)
    longer = [reason for reason in Reason if len(text) >= _SHORTEST_CUT and reason.startswith(text)]
    return longer[0] if len(longer) == 1 else None


def is_ours(condition: Condition, target: Target) -> bool:
    if {c.manager for c in target.claims if condition.type in c.types} == {MANAGER}:
        return True
    if not known_reason(condition.reason):
        return False
    if condition.reason == Reason.INVALID_SPEC:
        return True
    if condition.message:
        return condition.message in messages.FIXED or bool(_OUR_WORDS.match(condition.message))
    return not other_managers(target.claims, [condition.type])


def abandoned_kstatus(rule: Rule, target: Target) -> tuple[str, ...]:
    """The kstatus conditions, where condctl wrote them and has since been told not to."""
    if rule.kstatus or b'"Stalled"' not in (target.conditions_json or b""):
        return ()
    ours = {name for name, condition in target.published().items() if is_ours(condition, target)}
    # With another prefix here, they may belong to another rule.
    alone = {name for name in ours if name.endswith(AVAILABLE)} == {rule.prefix + AVAILABLE}
    all_three = ours.issuperset(KSTATUS_TYPES) and not other_managers(target.claims, KSTATUS_TYPES)
    return KSTATUS_TYPES if alone and all_three else ()


def releasable(rule: Rule, target: Target) -> list[str]:
    published = target.published()
    ours = [name for name in rule.types if name in published and is_ours(published[name], target)]
    return [*ours, *abandoned_kstatus(rule, target)]
