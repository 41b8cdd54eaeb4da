"""A workload, the queries that find it, and its memory."""

from typing import Any

from condctl.core.kinds.protocol import Kind
from condctl.core.kinds.table import KINDS
from condctl.core.model.policy import Policy
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query


class Link:
    """A workload as one target sees it. Another target may see it under another policy."""

    __slots__ = ("matched", "memory", "workload")

    def __init__(self, workload: Workload, matched: tuple[Query, ...]) -> None:
        self.workload, self.matched = workload, matched
        # Only the workload's kind knows what this holds. It is None until the tracker has begun.
        self.memory: Any = None

    @property
    def kind(self) -> Kind[Any, Any]:
        return KINDS[self.workload.kind]

    @property
    def query(self) -> Query:
        """The first entry that finds a workload decides its policy."""
        return self.matched[0]

    @property
    def policy(self) -> Policy:
        return self.query.entry.policy

    @property
    def service(self) -> tuple[bool, bool]:
        """Available can change only with this: whether it should have pods, and has enough."""
        tally = self.kind.tally(self.memory)
        return tally.desired > 0, tally.available >= self.policy.min_available

    @property
    def optional(self) -> bool:
        return all(query.entry.optional for query in self.matched)
