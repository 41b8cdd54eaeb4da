"""The token of a kubeconfig's `oidc` auth-provider, the only provider that kubectl still has.

condctl never renews it with its issuer and never writes a kubeconfig. An issuer may replace the
refresh token each time that it is used, so a second client that used it would log kubectl out.
"""

import base64
import time

import msgspec

from condctl.core.model.errors import InputError
from condctl.core.model.text import quoted
from condctl.kube.kubeconfig import Access, find_again


def provider_token(access: Access) -> str:
    """The entry's token, or empty text if the entry has been removed meanwhile."""
    # kubectl may have stored a new token since the kubeconfig was first read.
    provider = find_again(access).user.get("auth-provider")
    if not provider:
        return ""
    settings = (provider.get("config") or {}) if isinstance(provider, dict) else None
    if not isinstance(settings, dict):
        raise InputError("the kubeconfig's auth-provider: expected a name and a config mapping")
    if provider.get("name") != "oidc":
        raise InputError(
            f"the kubeconfig's auth-provider {quoted(provider.get('name'))} is not supported; "
            "replace it with an exec plugin, as kubectl 1.26 and later require"
        )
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
