"""HTTPS_PROXY and NO_PROXY, read as client-go reads them."""

from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from yarl import URL

from condctl.core.model.errors import InputError

SOCKS = ("socks5", "socks5h")


def proxy_url(configured: str | None, server: str, environ: Mapping[str, str]) -> URL | None:
    """The proxy that a kubeconfig names, or else the one that the variables give its server."""
    if not (text := configured or proxy_for(server, environ)):
        return None
    try:
        url = URL(text)
        if url.scheme in ("http", "https", *SOCKS) and url.host:
            return url
    except ValueError:
        pass
    raise InputError("only an http://, https:// or socks5:// proxy can be used")


def proxy_for(server: str, environ: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name.lower()) or ""

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy, address = variable(f"{url.scheme}_proxy"), _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    exceptions = (entry.strip().lower() for entry in variable("no_proxy").split(","))
    if any(_excepts(entry, host, port) for entry in exceptions if entry):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text.strip("[]"))
    except ValueError:
        return None


def _excepts(entry: str, host: str, port: int) -> bool:
    address = _address(host)
    if entry == "*":
        return True
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    if _address(entry) is None and ":" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    if address is not None:
        return address == _address(entry)
    # "example.com" also covers its subdomains. ".example.com" covers only those.
    entry = entry.removeprefix("*")
    return host.endswith(entry) if entry.startswith(".") else f".{host}".endswith(f".{entry}")
