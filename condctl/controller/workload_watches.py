"""Which workload watches run, and which of them serves each rule."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from condctl.controller.runtime import Runtime
from condctl.controller.watches import Listener, WorkloadWatch
from condctl.core.config.rules import Rule
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import KINDS
from condctl.core.select.scopes import Scope, share, workload_scopes

# For one rule: the scope of the watch that serves each kind in each namespace, or in all.
Sources = dict[tuple[str, str], Scope]


class WorkloadWatches:
    def __init__(
        self, runtime: Runtime, listener: Listener, on_forbidden: Callable[[], None]
    ) -> None:
        self._runtime, self._listener, self._on_forbidden = runtime, listener, on_forbidden
        self._shares: dict[str, dict[Scope, Scope]] = {kind: {} for kind in KINDS}
        self._running: dict[tuple[str | Source, Scope], WorkloadWatch] = {}
        self._permanent: set[tuple[str, Scope]] = set()

    def __iter__(self) -> Iterator[WorkloadWatch]:
        return iter(self._running.values())

    def assign(self, rules: Sequence[Rule]) -> dict[Rule, Sources]:
        sources: dict[Rule, Sources] = {rule: {} for rule in rules}
        for kind in KINDS:
            needs = [(rule, need) for rule in rules for need in workload_scopes([rule], kind)]
            before = self._shares[kind]
            refused = {
                need
                for need, scope in before.items()
                if (watch := self._running.get((kind, scope))) and watch.forbidden
            }
            working = {need: scope for need, scope in before.items() if need not in refused}
            wanted = [need for _, need in needs]
            shares = share([need for need in wanted if need not in refused], working)
            # After a refusal each asks for no more than it needs, so one cannot blind another.
            self._shares[kind] = {need: shares.get(need, need) for need in wanted}
            for rule, need in needs:
                sources[rule][kind, need.namespace] = self._shares[kind][need]
        # What a config names is watched from the start. What a spec names is watched on demand.
        self._permanent = {
            (kind, scope)
            for rule in rules
            if not rule.reads_spec
            for (kind, _), scope in sources[rule].items()
        }
        for kind, scope in self._permanent:
            self.get(kind, scope)
        self.prune_soon()
        return sources

    def get(self, kind: str | Source, scope: Scope) -> WorkloadWatch:
        if (watch := self._running.get((kind, scope))) is None:
            watch = WorkloadWatch(self._runtime, kind, scope, self._listener, self._on_forbidden)
            self._running[kind, scope] = watch
            watch.start()
        return watch

    def prune_soon(self) -> None:
        """It waits a turn of the loop, so that a watch which is changing hands stays open."""
        asyncio.get_running_loop().call_soon(self._prune)

    def _prune(self) -> None:
        for key, watch in list(self._running.items()):
            if not watch.routes and key not in self._permanent:
                self._running.pop(key).stop()
