"""The patch that gives a CRD a place for conditions, and columns that show them."""

import json
import shlex
from typing import Any

from condctl.core.config.rules import Rule
from condctl.core.model.nesting import dig
from condctl.core.model.resources import Resource

CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", namespaced=False)
_TEXT = {"type": "string"}
_CONDITIONS = {
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
    "items": {
        "type": "object",
        "required": ["type", "status"],
        "properties": dict.fromkeys(("type", "status", "reason", "message"), _TEXT)
        | {
            "lastTransitionTime": _TEXT | {"format": "date-time"},
            "observedGeneration": {"type": "integer", "format": "int64"},
        },
    },
}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def patch_command(crd: dict[str, Any], resource: Resource, rule: Rule) -> str:
    """Empty if the CRD has a `conditions` of another shape, which is not condctl's to replace."""
    versions = dig(crd, "spec", "versions") or []
    index = next((i for i, v in enumerate(versions) if v.get("name") == resource.version), None)
    if index is None:
        return ""
    version, at = versions[index], f"/spec/versions/{index}"
    # The schema is built from the inside out, as far as the CRD lacks it.
    keys = ["schema", "openAPIV3Schema", "properties", "status", "properties", "conditions"]
    value: Any = _CONDITIONS
    if dig(version, *keys) is not None:
        return ""
    while len(keys) > 2 and dig(version, *keys[:-1]) is None:
        key = keys.pop()
        value = {key: value}
        if keys[-1] == "status":
            # A status that was not in the schema kept nothing, or else everything.
            keeps = dig(version, *keys[:2], "x-kubernetes-preserve-unknown-fields")
            value |= {"type": "object"} | (
                {"x-kubernetes-preserve-unknown-fields": True} if keeps else {}
            )
    columns = version.get("additionalPrinterColumns") or [_AGE]
    taken = {str(column.get("name")).lower() for column in columns}
    added = [
        {"name": name, **_TEXT, "jsonPath": f'.status.conditions[?(@.type=="{name}")].status'}
        for name in rule.types[:3]
        if name.lower() not in taken
    ]
    patch = [
        {"op": "test", "path": f"{at}/name", "value": resource.version},
        {"op": "add", "path": f"{at}/{'/'.join(keys)}", "value": value},
        {"op": "add", "path": f"{at}/additionalPrinterColumns", "value": [*added, *columns]},
    ]
    text = json.dumps(patch, separators=(",", ":"))
    return shlex.join(["kubectl", "patch", "crd", str(resource), "--type=json", "-p", text])
