"""Asks the server whether a user has the rights that a config needs."""

from collections.abc import Sequence

from msgspec.structs import replace

from condctl.core.model.resources import LEASES
from condctl.core.select.rights import Right
from condctl.inspect.findings import Finding
from condctl.inspect.survey import Survey
from condctl.kube.client import Client
from condctl.kube.kubeconfig import Access


def acting_as(access: Access, user: str) -> Access:
    """Groups that the kubeconfig impersonates would lend that user rights, so they are dropped."""
    own = {key: value for key, value in access.user.items() if not key.startswith("as-")}
    return replace(access, user=own | {"as": user}) if user else access


async def denials(client: Client, rights: Sequence[Right], who: str) -> list[Finding]:
    survey, found = Survey(client), []
    for right in rights:
        denied = [
            verb
            for verb in right.verbs
            if not all([await survey.allows(right, verb, name) for name in right.names or [""]])
        ]
        if denied:
            found.append(_denial(right, denied, who))
    return found


def _denial(right: Right, verbs: list[str], who: str) -> Finding:
    plural, slash, part = right.resource.partition("/")
    resource = f"{plural}.{right.group}".rstrip(".") + slash + part
    where = "cluster-wide" if right.namespace == "*" else f"in {right.namespace}"
    named = f" named {right.names[0]}" if right.names and right.resource == LEASES.plural else ""
    message = f"{who} cannot {', '.join(verbs)} {resource}{named} {where}"
    fix = "apply what `condctl rbac` prints for the same flags"
    if right.lost_without:
        return Finding("warning", "rights", f"{message}, so {right.lost_without}", fix)
    return Finding("failed", "rights", message, fix)
