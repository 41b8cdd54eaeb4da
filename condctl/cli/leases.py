"""The flags for condctl's own Leases: the election's, the checkpoint's and the heartbeat's."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from condctl.cli.options import Duration, flag, grouped, option
from condctl.core.config.rules import Rule
from condctl.core.model import names
from condctl.core.model.errors import InputError
from condctl.core.select.rights import Leases, lease_name, leases_for
from condctl.kube.lease import Timing


@dataclasses.dataclass(frozen=True)
class LeaseFlags:
    leader_elect: bool = False
    no_checkpoint: bool = False
    no_heartbeat: bool = False
    leader_elect_resource_name: str = ""
    leader_elect_resource_namespace: str = ""
    leader_elect_lease_duration: float = 15.0
    leader_elect_renew_deadline: float = 10.0
    leader_elect_retry_period: float = 2.0

    def leases(self, rules: Sequence[Rule], home: str) -> Leases:
        with flag("--leader-elect-resource-name"):
            name = names.check_name(self.leader_elect_resource_name or lease_name(rules))
        with flag("--leader-elect-resource-namespace"):
            namespace = names.check_name(self.leader_elect_resource_namespace or home)
        leases = leases_for(rules, namespace, name, election=self.leader_elect)
        return replace(
            leases,
            checkpoint=leases.checkpoint and not self.no_checkpoint,
            heartbeat=leases.heartbeat and not self.no_heartbeat,
        )

    def timing(self) -> Timing:
        lease, renew = self.leader_elect_lease_duration, self.leader_elect_renew_deadline
        if self.leader_elect and not lease > renew > 1.2 * self.leader_elect_retry_period > 0:
            raise InputError(
                "expected --leader-elect-lease-duration > --leader-elect-renew-deadline > "
                "1.2 times --leader-elect-retry-period > 0"
            )
        return Timing(lease, renew, self.leader_elect_retry_period)


_lease_flags = (
    option("--leader-elect", is_flag=True, help="Write only while holding a Lease."),
    option("--no-checkpoint", is_flag=True, help="Keep no checkpoint, and need no right to one."),
    option("--no-heartbeat", is_flag=True, help="Keep no heartbeat, and need no right to one."),
    option(
        "--leader-elect-resource-name",
        default="",
        metavar="NAME",
        help="Of the Lease, and with -checkpoint of the checkpoint. Default: from the targets.",
    ),
    option(
        "--leader-elect-resource-namespace",
        default="",
        metavar="NAME",
        help="Default: condctl's own.",
    ),
)
lease_options = grouped("lease_flags", LeaseFlags, *_lease_flags)
election_options = grouped(
    "lease_flags",
    LeaseFlags,
    *_lease_flags,
    option("--leader-elect-lease-duration", type=Duration(), default="15s", show_default=True),
    option("--leader-elect-renew-deadline", type=Duration(), default="10s", show_default=True),
    option("--leader-elect-retry-period", type=Duration(), default="2s", show_default=True),
)
