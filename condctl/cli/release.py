"""`condctl release`, which takes away what an install has left in the cluster."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import click

from condctl.cache.cache import Cache, ListedCache
from condctl.cache.source import related_reader, target_reader
from condctl.checkpoint.store import CheckpointStore
from condctl.cli.options import (
    Connection,
    LeaseFlags,
    Selection,
    connection_options,
    flag,
    lease_options,
    option,
    selection_options,
)
from condctl.config.rules import Destination, Rule, check_target_group
from condctl.heartbeat.format import Beat, Coverage, without_coverage
from condctl.heartbeat.leaderelection import remove_election
from condctl.heartbeat.staleness import Heartbeats
from condctl.heartbeat.store import HeartbeatStore
from condctl.inspect.instances import Instances
from condctl.inspect.subjects import UNDECODABLE
from condctl.kube.client import Client, read_reply
from condctl.kube.discovery import resolve
from condctl.kube.errors import Conflict, Forbidden, NotFound
from condctl.model.meta import OPERATOR_STATUSES, Resource, check_name
from condctl.model.ownership import releasable
from condctl.model.targets import Target, read_target
from condctl.model.text import CondctlError, printable
from condctl.selection.queries import companion_scope
from condctl.selection.rbac import CHECKPOINT_PARTS, HEARTBEAT_LEASE, Leases
from condctl.selection.scopes import Scope
from condctl.status.writer import StatusWriter, conflict_pause
from condctl.workloads.related import Purpose, RelatedKind

_ATTEMPTS, _AT_A_TIME = 100, 16


@click.command()
@click.argument("install", default="", metavar="[INSTALL]")
@selection_options
@connection_options
@lease_options
@option("--dry-run", is_flag=True, help="Only say what would be removed.")
def release(
    install: str,
    selection: Selection,
    connection: Connection,
    lease_flags: LeaseFlags,
    dry_run: bool,
) -> None:
    """Remove condctl's conditions and Leases, and nothing else.

    For uninstalling, or before changing the prefix. Stop `condctl run` first, or it will put them
    back. Give the name of its Lease, or else the config or flags that it ran with.

    \b
    Examples:
      condctl release shop-condctl -n shop
      condctl release --config condctl.yaml --dry-run
      condctl release --target widgets.example.com -A
    """
    with flag("INSTALL"):
        name = check_name(install) if install else lease_flags.leader_elect_resource_name
    rules, access = selection.rules(), connection.access()
    rules = connection.place(rules, access)
    lease_flags = dataclasses.replace(lease_flags, leader_elect_resource_name=name)
    leases = lease_flags.leases(rules, connection.home(access))
    goes_by_name = name and leases.heartbeat and not (selection.config or selection.target)

    async def run() -> int:
        async with Client(access) as client, ListedCache(client) as cache:
            instances = Instances(client)
            await instances.look_in([leases.namespace])
            job = _Release(client, cache, instances.heartbeats, leases, bool(name), dry_run)
            return await job.run(job.rules_in_heartbeat() if goes_by_name else rules)

    if asyncio.run(run()):
        raise click.exceptions.Exit(1)


class _Release:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        heartbeats: Heartbeats,
        leases: Leases,
        is_named: bool,
        dry_run: bool,
    ) -> None:
        self._client, self._cache, self._heartbeats = client, cache, heartbeats
        self._leases, self._is_named, self._dry_run = leases, is_named, dry_run
        self._done = "would remove" if dry_run else "removed"
        self._own = [beat for beat in heartbeats.beats if self._is_own(beat)]
        self._failed = self._found = 0

    def rules_in_heartbeat(self) -> list[Rule]:
        if not self._own:
            here = (b for b in self._heartbeats.beats if b.home == self._leases.namespace)
            names = printable(", ".join(sorted({beat.leases[0] for beat in here})))
            raise CondctlError(
                f"no heartbeat that you may read in {self._leases.namespace} is of "
                f"{self._leases.name}; "
                + (f"there is {names}" if names else "check -n, or pass --config")
            )
        rules = (c.written() for beat in self._own for c in beat.covers if not c.companions)
        return list(dict.fromkeys(rules))

    async def run(self, rules: Sequence[Rule]) -> int:
        """It returns how many objects failed."""
        covered = [coverage for beat in self._own for coverage in beat.covers if self._is_named]
        for rule in rules:
            try:
                resource = await resolve(self._client, rule.kind)
            except NotFound:
                # An uninstall may have taken the CRD along, and its objects with it.
                if self._is_named:
                    continue
                raise
            check_target_group(resource.group)
            covered.append(Coverage.of(rule, resource))
            if rule.to is Destination.COMPANION:
                covered.append(covered[-1].of_companions(resource))
                await self._remove_companions(resource, rule)
            elif rule.to is Destination.TARGET:
                targets = iter(await self._targets(resource, rule))
                await asyncio.gather(
                    *(self._work_off(resource, rule, targets) for _ in range(_AT_A_TIME))
                )
        if not (self._found or self._failed):
            click.echo("Found no conditions of condctl's.")
        await self._remove_leases()
        if self._leases.heartbeat and not (self._failed or self._dry_run):
            await self._remove_heartbeat(covered)
        return self._failed

    def _is_own(self, beat: Beat) -> bool:
        # A beat read straight from its Lease has no home.
        names = beat.leases[:1] if self._is_named else beat.leases
        return beat.home in ("", self._leases.namespace) and self._leases.name in names

    def _is_anothers(self, beat: Beat) -> bool:
        """Without a name, only an instance that is still running is known to be another's."""
        return not self._is_own(beat) and (self._is_named or beat.is_running(self._heartbeats.now))

    async def _targets(self, resource: Resource, rule: Rule) -> list[Target]:
        """Those that another install has kept since are left to it."""
        last = max((beat.renewed for beat in self._own), default=self._heartbeats.now)
        others = [
            (beat, coverage)
            for beat in self._heartbeats.beats
            if self._is_anothers(beat)
            and (beat.is_running(self._heartbeats.now) or beat.renewed > last)
            for coverage in beat.covers
            if coverage.to == rule.to
        ]
        scope, found = Scope(rule.namespace, rule.name, rule.selector), []
        for target in filter(
            rule.selects, await self._cache.read(target_reader(resource, read_target), scope)
        ):
            if keeper := next(
                (b for b, c in others if c.selects(resource, target, rule.types)), None
            ):
                self._tell(resource, target, f"left to the install {keeper.leases[0]}")
            else:
                found.append(target)
        return found

    async def _work_off(self, resource: Resource, rule: Rule, targets: Iterator[Target]) -> None:
        for target in targets:
            try:
                if removed := await self._remove_conditions(resource, rule, target):
                    self._tell(resource, target, f"{self._done} {', '.join(removed)}")
            except CondctlError as error:
                self._failed += 1
                click.echo(printable(f"error: {resource.kind} {target.path}: {error}"), err=True)

    async def _remove_conditions(self, resource: Resource, rule: Rule, target: Target) -> list[str]:
        if target.is_undecodable:
            raise CondctlError(f"it {UNDECODABLE}")
        writer = StatusWriter(self._client, resource)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if attempt > 1:
                    target = read_reply(
                        read_target, await writer.read(target.namespace, target.name)
                    )
                types = releasable(target, rule.prefix, rule.written_types, b"")
                # Left behind, this field would hold Helm and Flux at the next change of the spec.
                is_kept = rule.observed_generation and types and target.acted_on is not None
                fields = {"observedGeneration": None} if is_kept else {}
                if types and not self._dry_run:
                    await writer.patch_conditions(target, [], types, fields)
                return [*types, *fields]
            except NotFound:
                return []
            except Conflict:
                await asyncio.sleep(conflict_pause(attempt))
        raise CondctlError(f"it changed during each of {_ATTEMPTS} attempts")

    async def _remove_companions(self, resource: Resource, rule: Rule) -> None:
        targets = {target.uid: target for target in await self._targets(resource, rule)}
        reader = related_reader(RelatedKind(OPERATOR_STATUSES.ref, Purpose.COMPANION))
        writer = StatusWriter(self._client, OPERATOR_STATUSES)
        for found in await self._cache.read(reader, companion_scope(rule)):
            for target in filter(None, map(targets.get, found.owners)):
                with contextlib.suppress(NotFound):
                    if not self._dry_run:
                        await writer.delete_companion(found.companion)
                self._tell(resource, target, f"{self._done} its companion")

    def _tell(self, resource: Resource, target: Target, text: str) -> None:
        self._found += 1
        click.echo(printable(f"{resource.kind} {target.path}: {text}"))

    async def _remove_leases(self) -> None:
        leases, store = self._leases, CheckpointStore(self._client, self._leases)
        # A Lease that stays behind does no harm, so the right to it is optional here too.
        with self._if_allowed(leases.checkpoint_names[0]):
            for index in range(CHECKPOINT_PARTS if leases.checkpoint else 0):
                if await store.exists(index):
                    if not self._dry_run:
                        await store.remove(index)
                    name = f"{leases.namespace}/{store.name(index)}"
                    click.echo(f"Lease {name}: {self._done} the checkpoint")
        if leases.election or any(beat.election for beat in self._own):
            for name in sorted({beat.leases[0] for beat in self._own} or {leases.name}):
                with self._if_allowed(name):
                    await remove_election(self._client, leases.namespace, name, self._dry_run)
                    click.echo(
                        printable(f"Lease {leases.namespace}/{name}: {self._done} the election")
                    )

    async def _remove_heartbeat(self, covered: list[Coverage]) -> None:
        """Left in place, it would have these targets shown as stale. Other installs' beats stay."""

        def edit(annotations: dict[str, str]) -> dict[str, str]:
            return without_coverage(annotations, covered, self._is_anothers)

        store = HeartbeatStore(self._client, self._leases.namespace)
        with self._if_allowed(HEARTBEAT_LEASE):
            before = await store.read()
            if edit(before) != before and not await store.change(edit):
                await store.remove()

    @contextlib.contextmanager
    def _if_allowed(self, lease: str) -> Iterator[None]:
        try:
            yield
        except (NotFound, Conflict):
            pass
        except Forbidden as error:
            name = f"{self._leases.namespace}/{lease}"
            click.echo(
                printable(f"warning: Lease {name} is left, if there is one: {error}"), err=True
            )
