"""What `check` reports."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "failed"]


class Finding(Struct, frozen=True):
    level: Level
    topic: str
    message: str
    fix: str = ""
