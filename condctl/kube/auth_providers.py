"""The tokens of a kubeconfig's older `auth-provider` entries.

condctl never renews one with its issuer and never writes a kubeconfig. An issuer may replace the
refresh token each time that it is used, so a second client that used it would log kubectl out.
"""

import base64
import os
import shlex
import time
from typing import Any

import msgspec

from condctl.core.model.errors import InputError
from condctl.core.model.text import parse_time, quoted
from condctl.kube.exec_plugin import output_of
from condctl.kube.kubeconfig import Access, find_again

_OTHER_LOGINS = {"token", "tokenFile", "client-certificate", "client-certificate-data"}


async def provider_token(access: Access) -> str:
    """The entry's token, or empty text if it leaves the login to the user's other keys."""
    # kubectl may have stored a new token since the kubeconfig was first read.
    provider = find_again(access).user.get("auth-provider") or {}
    settings = (provider.get("config") or {}) if isinstance(provider, dict) else None
    if not isinstance(settings, dict):
        raise InputError("the kubeconfig's auth-provider: expected a name and a config mapping")
    match provider.get("name"):
        case "oidc":
            return _oidc_token(settings)
        case "gcp":
            return await _gcp_token(settings)
        case name if provider and _OTHER_LOGINS.isdisjoint(access.user):
            raise InputError(
                f"the kubeconfig's auth-provider {quoted(name)} is not supported; "
                "replace it with an exec plugin, as kubectl 1.26 and later require"
            )
    return ""


def _oidc_token(settings: dict[str, Any]) -> str:
    token = str(settings.get("id-token") or "")
    if not token or _jwt_expiry(token) <= time.time():
        state = "has expired" if token else "is missing"
        raise InputError(
            f"the kubeconfig's oidc id-token {state}; any kubectl command that reaches the "
            "cluster renews it, such as kubectl get --raw /api"
        )
    return token


def _jwt_expiry(token: str) -> float:
    """A token that does not say when it expires is left for the API server to judge."""
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"])
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError):
        return float("inf")


async def _gcp_token(settings: dict[str, Any]) -> str:
    """gcloud keeps the refresh token itself, so asking it for an access token is safe."""
    expiry = parse_time(settings.get("expiry"))
    if settings.get("access-token") and (expiry is None or expiry > time.time()):
        return str(settings["access-token"])
    try:
        words = [settings["cmd-path"], *shlex.split(str(settings.get("cmd-args") or ""))]
        answer = msgspec.json.decode(await output_of(words, os.environ, interactive=False))
        return str(answer["credential"]["access_token"])
    except Exception as error:  # Its message may quote what the helper printed, token and all.
        raise InputError(
            f"the cmd-path of the kubeconfig's gcp auth-provider failed ({type(error).__name__})"
        ) from None
