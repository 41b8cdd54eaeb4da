"""The objects that hold conditions: a target itself, or the companion that is made for it."""

from collections.abc import Callable

from condctl.controller.served import ServedRule
from condctl.controller.tracked import Tracked
from condctl.core.config.rules import Destination
from condctl.core.model.targets import Target, read_target_with_spec
from condctl.core.select.rights import CLUSTER_EVENTS_NAMESPACE
from condctl.kube.client import Client, readable_reply
from condctl.kube.status import StatusWriter


class Bearers:
    def __init__(
        self, client: Client, offer: Callable[[ServedRule, Tracked, bytes], Target]
    ) -> None:
        self._client, self._offer = client, offer

    def writer(self, served: ServedRule) -> StatusWriter:
        return StatusWriter(self._client, served.bearer)

    def take(self, served: ServedRule, tracked: Tracked, reply: bytes) -> Target:
        """Take in a reply of the server's, which is ahead of the watch until that catches up."""
        if served.rule.to is Destination.TARGET:
            return self._offer(served, tracked, reply)
        with readable_reply():
            companion = read_target_with_spec(reply)
        tracked.more().take_companion(companion)
        return companion

    async def create_companion(self, served: ServedRule, tracked: Tracked) -> None:
        target = tracked.target
        home = target.namespace or served.rule.namespace.strip("*") or CLUSTER_EVENTS_NAMESPACE
        reply = await self.writer(served).create_companion(served.resource, target, home)
        self.take(served, tracked, reply)
