"""TLS and the headers that say who is asking, kept fresh."""

import asyncio
import base64
import math
import ssl
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct
from multidict import CIMultiDict

from condctl.core.model.errors import InputError
from condctl.kube import exec_plugin
from condctl.kube.auth_providers import provider_token
from condctl.kube.errors import ApiError
from condctl.kube.kubeconfig import Access, read_file, read_pem

# The kubelet replaces a token well before it expires, so a minute's delay is safe.
_REREAD_AFTER = 60.0
# These may stand in the name of a header as they are.
_HEADER_PUNCTUATION = "!#$&'*+-.^_`|~"


class _Impersonation(
    Struct, rename={"name": "as", "uid": "as-uid", "groups": "as-groups", "extra": "as-user-extra"}
):
    name: str | None = None
    uid: str | None = None
    groups: list[str] | None = None
    extra: dict[str, list[str] | None] | None = None


class Credentials:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = asyncio.Lock()
        self._valid_until = -math.inf
        self._material: tuple[bytes, bytes, bytes] | None = None
        self._login: exec_plugin.Login | None = None
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.tls: ssl.SSLContext | bool = True
        # Read now, so that a mistake in the kubeconfig stops condctl before its first request.
        self._use(self._static_token())

    async def ensure_fresh(self) -> None:
        if time.monotonic() < self._valid_until:
            return
        async with self._lock:
            if time.monotonic() >= self._valid_until:
                try:
                    self._valid_until = await self._refresh()
                except InputError as error:
                    raise ApiError(str(error)) from None

    def refused(self, headers: CIMultiDict[str]) -> None:
        """The server answered 401 to these. Of many such answers, only the first refreshes."""
        if headers is self.headers:
            self._valid_until = -math.inf
            if self._login:
                self._login.valid_until = -math.inf

    async def _refresh(self) -> float:
        """Returns until when the result holds."""
        access, user = self._access, self._access.user
        if access.lender:
            # The other client knows when its token changes, so it is asked for each request.
            self.headers = CIMultiDict(await access.lender.headers())
            return -math.inf
        # Like kubectl, run no program for a credential that would not be sent.
        if not access.is_encrypted:
            return math.inf
        if user.get("exec") and not self._has_own_login():
            self._login = login = await exec_plugin.log_in(access)
            self._use(login.token, login.certificate, login.key)
            return login.valid_until
        provided = await provider_token(access) if user.get("auth-provider") else ""
        self._use(provided or self._static_token())
        return time.monotonic() + _REREAD_AFTER

    def _has_own_login(self) -> bool:
        user = self._access.user
        has_pair = read_pem(user, "client-certificate") and read_pem(user, "client-key")
        return bool(self._static_token() or user.get("username") or has_pair)

    def _static_token(self) -> str:
        user = self._access.user
        token = str(user.get("token") or "")
        if not user.get("tokenFile") or not self._access.is_encrypted:
            return token
        try:
            return (
                read_file(user["tokenFile"], "token file").decode(errors="replace").strip() or token
            )
        except InputError:
            if not token:
                raise
            return token

    def _use(self, token: str, certificate: bytes = b"", key: bytes = b"") -> None:
        cluster, user = self._access.cluster, self._access.user
        headers, token = _impersonation(user), token.strip()
        if not (token.isascii() and all(v.isprintable() for v in (token, *headers.values()))):
            raise InputError("the token or user name holds characters that a header cannot carry")
        # Like kubectl, never send a credential in the clear.
        if self._access.is_encrypted:
            if token:
                headers["Authorization"] = f"Bearer {token}"
            elif user.get("username"):
                pair = f"{user['username']}:{user.get('password') or ''}".encode()
                headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
            material = (
                read_pem(cluster, "certificate-authority"),
                certificate or read_pem(user, "client-certificate"),
                key or read_pem(user, "client-key"),
            )
            if material != self._material:
                self.tls = _tls(
                    *material, verify=cluster.get("insecure-skip-tls-verify") is not True
                )
                self._material = material
        self.headers = headers


def _impersonation(user: dict[str, Any]) -> CIMultiDict[str]:
    try:
        wanted = msgspec.convert(user, _Impersonation)
    except msgspec.ValidationError as error:
        raise InputError(f"the kubeconfig's user: {error}") from None
    pairs = [("User", wanted.name), ("Uid", wanted.uid)]
    pairs += [("Group", group) for group in wanted.groups or ()]
    for key, values in (wanted.extra or {}).items():
        pairs += [(f"Extra-{quote(key, safe=_HEADER_PUNCTUATION)}", v) for v in values or ()]
    headers = CIMultiDict((f"Impersonate-{name}", value) for name, value in pairs if value)
    if headers and not wanted.name:
        # To go on would be to act with the user's own rights, which were meant to be given up.
        raise InputError("the kubeconfig's as-groups, as-uid and as-user-extra need `as` too")
    return headers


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
