"""TLS and the Authorization header, kept fresh."""

import asyncio
import base64
import math
import ssl
import tempfile
import time
from pathlib import Path
from typing import Any

from condctl.core.model.errors import InputError
from condctl.core.model.text import parse_time
from condctl.kube.auth_providers import PLUGIN_TIMEOUT, provider_token
from condctl.kube.errors import ApiError
from condctl.kube.kubeconfig import Access, read_file

# The kubelet replaces a token well before it expires, so a minute's delay is safe.
_REREAD_AFTER = 60.0
_EXPIRY_MARGIN = 10.0


class Credentials:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = asyncio.Lock()
        self._valid_until = -math.inf
        self._material: tuple[bytes, bytes, bytes] | None = None
        self.headers: dict[str, str] = {}
        self.tls: ssl.SSLContext | bool = True
        # Read now, so that a mistake in the kubeconfig stops condctl before its first request.
        self._use(self._static_token())

    async def ensure_fresh(self) -> None:
        if time.monotonic() < self._valid_until:
            return
        async with self._lock:
            if time.monotonic() >= self._valid_until:
                try:
                    self._valid_until = await self._refresh() + time.monotonic()
                except InputError as error:
                    raise ApiError(str(error)) from None

    def refused(self, headers: dict[str, str]) -> None:
        """The server answered 401 to these. Of many such answers, only the first refreshes."""
        if headers is self.headers:
            self._valid_until = -math.inf

    async def _refresh(self) -> float:
        """For how long the result holds."""
        user = self._access.user
        if user.get("exec") and not self._static_token():
            answer = await _run_plugin(user["exec"])
            certificate = str(answer.get("clientCertificateData") or "").encode()
            key = str(answer.get("clientKeyData") or "").encode()
            self._use(str(answer.get("token") or ""), certificate, key)
            expiry = parse_time(answer.get("expirationTimestamp"))
            left = math.inf if expiry is None else expiry - time.time()
            return max(left / 2, left - _EXPIRY_MARGIN)
        provided = await provider_token(self._access) if user.get("auth-provider") else ""
        self._use(provided or self._static_token())
        return _REREAD_AFTER

    def _static_token(self) -> str:
        user = self._access.user
        if user.get("tokenFile"):
            return read_file(user["tokenFile"], "token file").decode(errors="replace")
        return str(user.get("token") or "")

    def _use(self, token: str, certificate: bytes = b"", key: bytes = b"") -> None:
        cluster, user = self._access.cluster, self._access.user
        headers, token = {}, token.strip()
        if user.get("as"):
            headers["Impersonate-User"] = str(user["as"])
        if not (token.isascii() and all(v.isprintable() for v in (token, *headers.values()))):
            raise InputError("the token or user name holds characters that a header cannot carry")
        # Like kubectl, never send a credential in the clear.
        if self._access.server.startswith("https:"):
            if token:
                headers["Authorization"] = f"Bearer {token}"
            material = (
                _pem(cluster, "certificate-authority"),
                certificate or _pem(user, "client-certificate"),
                key or _pem(user, "client-key"),
            )
            if material != self._material:
                self.tls = _tls(
                    *material, verify=cluster.get("insecure-skip-tls-verify") is not True
                )
                self._material = material
        self.headers = headers


def _pem(section: dict[str, Any], key: str) -> bytes:
    if data := section.get(f"{key}-data"):
        try:
            return base64.b64decode(str(data))
        except ValueError:
            raise InputError(f"the kubeconfig's {key}-data is not base64") from None
    return read_file(section[key], key) if section.get(key) else b""


def _tls(authority: bytes, certificate: bytes, key: bytes, *, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
        if certificate:
            # The ssl module takes a key only from a file.
            with tempfile.TemporaryDirectory() as folder:
                pair = Path(folder, "client.pem")
                pair.write_bytes(certificate + b"\n" + key)
                context.load_cert_chain(pair, password="")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use the CA, client certificate or key: {error}") from None
    # Python 3.13 insists on key identifiers, which many cluster CAs lack and Go does not ask for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _run_plugin(plugin: dict[str, Any]) -> dict[str, Any]:
    # Importing kubernetes_asyncio doubles condctl's memory, so it waits until it is needed.
    from kubernetes_asyncio.config.exec_provider import ExecProvider
    from kubernetes_asyncio.config.kube_config import ConfigNode

    failed = f"the credential plugin {plugin['command']} failed"
    try:
        async with asyncio.timeout(PLUGIN_TIMEOUT):
            answer = dict(await ExecProvider(ConfigNode("exec", plugin)).run())
    except Exception as error:  # It raises whatever the plugin's output leads to.
        raise ApiError(f"{failed}: {error or 'it did not answer'}") from None
    if not (answer.get("token") or answer.get("clientCertificateData")):
        raise ApiError(f"{failed}: it gave neither a token nor a certificate")
    return answer
