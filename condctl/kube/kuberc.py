"""The policy in kubectl's kuberc file, which says what a kubeconfig may have run."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from condctl.core.config.documents import load_documents
from condctl.core.model.errors import InputError
from condctl.core.model.metadata import Wire
from condctl.kube.kubeconfig import read_file

_GROUP = "kubectl.config.k8s.io"


class _AllowlistEntry(Struct):
    command: str = ""
    # kubectl 1.35 knows the command by this key.
    name: str = ""


class _Preference(Wire):
    credential_plugin_policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] | None = None
    credential_plugin_allowlist: list[_AllowlistEntry] | None = None


def allowed_command(command: str, environ: Mapping[str, str] = os.environ) -> str:
    """What to run for a credential plugin. It raises if the policy forbids that plugin."""
    path = _find(environ)
    allowlist = _read_allowlist(path) if path else None
    if allowlist is None:
        return command

    def resolved(name: str) -> str:
        return os.path.normpath(shutil.which(name, path=environ.get("PATH")) or name)

    # The path that was checked is the one that is run, whatever PATH the kubeconfig sets.
    if (program := resolved(command)) not in map(resolved, allowlist):
        raise InputError(f"the credentialPluginPolicy in {path} does not allow it")
    return program


def _find(environ: Mapping[str, str]) -> Path | None:
    given = environ.get("KUBERC")
    if given == "off" or environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return None
    # Unlike Path's, this expanduser copes with a container user who has no home.
    default = os.path.expanduser("~/.kube/kuberc")  # noqa: PTH111
    return Path(given or default) if given or os.access(default, os.F_OK) else None


def _read_allowlist(path: Path) -> list[str] | None:
    """None allows every plugin. A file that cannot be understood allows none."""
    documents = load_documents(read_file(path, "kuberc"), str(path), last_key_wins=True)
    if not documents:
        return None
    try:
        preference = msgspec.convert(next(filter(_is_preference, documents)), _Preference)
    except StopIteration:
        raise InputError(f"{path}: expected a Preference of {_GROUP}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from None

    policy, entries = preference.credential_plugin_policy, preference.credential_plugin_allowlist
    if policy != "Allowlist":
        if entries is not None:
            raise InputError(f"{path}: an allowlist needs credentialPluginPolicy: Allowlist")
        return [] if policy == "DenyAll" else None
    names = [{entry.command, entry.name} - {""} for entry in entries or ()]
    if not names or any(len(spellings) != 1 for spellings in names):
        raise InputError(f"{path}: credentialPluginAllowlist: expected entries of one command each")
    return [spellings.pop() for spellings in names]


def _is_preference(document: object) -> bool:
    return (
        isinstance(document, dict)
        and document.get("kind") == "Preference"
        and str(document.get("apiVersion")).startswith(f"{_GROUP}/")
    )
