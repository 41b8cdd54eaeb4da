"""The cluster and the login of an operator's own kubernetes_asyncio client."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from condctl.core.model.errors import InputError
from condctl.kube.kubeconfig import Access

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient as ApiClient


class _ClientLender:
    def __init__(self, api_client: Any) -> None:
        self._api_client = api_client
        self.trusts_environment = bool(getattr(api_client.configuration, "trust_env", True))
        self.proxy_headers: Mapping[str, str] | None = api_client.configuration.proxy_headers

    async def headers(self) -> Mapping[str, str]:
        headers = {k: v for k, v in self._api_client.default_headers.items() if k != "User-Agent"}
        try:
            await self._api_client.update_params_for_auth(headers, [], ["BearerToken"])
        except Exception as error:  # Its message may quote a credential.
            raise InputError(
                f"the client cannot renew its token ({type(error).__name__})"
            ) from None
        return headers


def borrow(api_client: "ApiClient", namespace: str) -> Access:
    """condctl opens connections of its own, so that its watches never fill the client's pool."""
    settings: Any = getattr(api_client, "configuration", None)
    if settings is None:
        given = type(api_client).__name__
        raise TypeError(f"expected a kubernetes_asyncio ApiClient, got {given}")
    cluster = {
        "server": settings.host,
        "certificate-authority": settings.ssl_ca_cert,
        "insecure-skip-tls-verify": not settings.verify_ssl,
        "tls-server-name": settings.tls_server_name,
        "proxy-url": settings.proxy,
    }
    user = {"client-certificate": settings.cert_file, "client-key": settings.key_file}
    return Access(cluster, user, namespace, lender=_ClientLender(api_client))
