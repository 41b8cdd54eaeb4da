"""`condctl status -f`: the state that each saved object would have as a need."""

import re
from collections.abc import Sequence

from msgspec import Struct

from condctl.cli import display
from condctl.cli.display import plain
from condctl.cli.options import read_input
from condctl.core.config.documents import load_objects
from condctl.core.kinds.built_in import (
    ENDPOINT_SLICES,
    NO_ENDPOINTS,
    SERVICE_LABEL,
    built_in_spelling,
    health_of,
)
from condctl.core.kinds.conventions import Health, Sign
from condctl.core.model.errors import InputError
from condctl.core.model.names import KIND_PATTERN
from condctl.core.model.nesting import dig
from condctl.core.model.text import quoted

_STYLES = {Health.CURRENT: "green", Health.FAILED: "bold red", Health.IN_PROGRESS: "cyan"}


class _Item(Struct):
    kind: str
    namespace: str
    name: str
    state: Health
    why: str


def show_files(paths: Sequence[str], output: str | None) -> bool:
    """Returns whether any object is not Current."""
    files = [("<stdin>" if path == "-" else path, read_input(path)) for path in paths]
    things = [
        t
        for name, data in files
        for t in load_objects(data, name)
        if isinstance(t.get("kind"), str)
    ]
    if not things:
        raise InputError(f"{', '.join(name for name, _ in files)}: found no object with a kind")
    items: list[_Item] = []
    slices: dict[tuple[str, str], Sign] = {}
    for thing in things:
        group = str(thing.get("apiVersion") or "").rpartition("/")[0]
        kind, meta = built_in_spelling(group, thing["kind"]), thing.get("metadata")
        namespace, name = (str(dig(meta, key) or "") for key in ("namespace", "name"))
        # A mistyped Job would otherwise be read by the conventions, without a word.
        if not re.fullmatch(KIND_PATTERN, kind):
            raise InputError(f"{quoted(name)}: expected a kind such as Job, got {quoted(kind)}")
        sign = health_of(group, kind, thing)
        items.append(_Item(kind, namespace, name, sign.health, sign.why))
        if kind == ENDPOINT_SLICES.kind:
            service = namespace, str(dig(meta, "labels", SERVICE_LABEL))
            slices[service] = (
                sign if slices.get(service, NO_ENDPOINTS) == NO_ENDPOINTS else slices[service]
            )
    unsaved = Sign(Health.UNKNOWN, "its EndpointSlices are not in the file")
    for item in (i for i in items if i.why == NO_ENDPOINTS.why and i.kind != ENDPOINT_SLICES.kind):
        sign = slices.get((item.namespace, item.name), unsaved)
        item.state, item.why = sign.health, sign.why
    if output in ("json", "yaml"):
        display.print_data({"items": items}, output)
    else:
        rows = [[plain(title, "bold") for title in ("NAME", "STATE", "WHY")]]
        for item in items:
            state = plain(item.state, _STYLES.get(item.state, "yellow"))
            rows.append([plain(f"{item.kind.lower()}/{item.name}"), state, plain(item.why)])
        display.Table(display.console(), fit=output != "wide").print(rows)
    return any(item.state is not Health.CURRENT for item in items)
