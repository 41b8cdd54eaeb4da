"""The demo's table, with a row for each change of the Widget's conditions."""

import asyncio
import time

from rich.console import Console
from rich.text import Text

from condctl.cli import display
from condctl.cli.display import plain
from condctl.core.model.conditions import MAIN_TYPES, Condition, Reason
from condctl.core.model.errors import CondctlError
from condctl.core.model.targets import Target
from condctl.kube.errors import ApiError

# A first step on real nodes includes pulling the image.
_STEP_TIMEOUT = 240.0
_WIDTHS = (11, 13, 10)


class DemoTimeline:
    """It is the handler of a watch of the Widget."""

    def __init__(self, out: Console) -> None:
        self._out = out
        self._updates: asyncio.Queue[list[Condition]] = asyncio.Queue()
        self._shown: list[tuple[str, str]] = []
        self._started = time.monotonic()
        titles = "".join(name.ljust(width) for name, width in zip(MAIN_TYPES, _WIDTHS, strict=True))
        out.line()
        out.print(plain(f"{'':9}{titles}Reason", "dim"))

    def changed(self, old: Target | None, new: Target | None) -> None:
        if new and (published := new.published()).keys() >= set(MAIN_TYPES):
            self._updates.put_nowait([published[name] for name in MAIN_TYPES])

    def synced(self) -> None:
        pass

    def interrupted(self, error: ApiError | None) -> None:
        pass

    async def follow(self, title: str, until: tuple[str, ...]) -> None:
        self._out.print(plain(title, "bold"))
        deadline, last = time.monotonic() + _STEP_TIMEOUT, "condctl wrote nothing"
        while True:
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    conditions = await self._updates.get()
            except TimeoutError:
                raise CondctlError(f"the step {title!r} did not end as it should: {last}") from None
            last = conditions[-1].message
            if (state := [(c.status, c.reason) for c in conditions]) != self._shown:
                self._shown = state
                self._row(conditions)
                if tuple(c.reason for c in conditions) == until:
                    return

    def _row(self, conditions: list[Condition]) -> None:
        telling = next(
            (c for c in conditions[::-1] if c.reason != Reason.AS_EXPECTED), conditions[0]
        )
        cells = [
            plain(c.status.ljust(width), display.colour(c.type, c.status))
            for c, width in zip(conditions, _WIDTHS, strict=True)
        ]
        elapsed = plain(f"{time.monotonic() - self._started:6.1f}s  ", "dim")
        self._out.print(Text.assemble(elapsed, *cells, plain(telling.reason)))
        if conditions[-1].is_bad:
            subject, _, details = telling.message.partition(" (")
            self._out.print(plain(f"{'':9}{subject}", "red"))
            self._out.print(plain(f"{'':9}({details}", "red"))
