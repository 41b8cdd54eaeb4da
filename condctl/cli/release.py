import asyncio
import contextlib

import click
from msgspec.structs import replace

from condctl.cli.leases import LeaseFlags, lease_options
from condctl.cli.options import (
    Connection,
    Selection,
    connection_options,
    option,
    selection_options,
)
from condctl.core.config.rules import Destination, Rule, check_target_group, placed
from condctl.core.judge.authorship import releasable
from condctl.core.kinds.related import Related
from condctl.core.model.errors import CondctlError
from condctl.core.model.resources import OPERATOR_STATUSES, Resource
from condctl.core.model.targets import Target, read_target
from condctl.core.model.text import printable
from condctl.core.publish.heartbeat import Coverage, without_coverage
from condctl.core.select.rights import CHECKPOINT_PARTS, HEARTBEAT_LEASE, Leases
from condctl.inspect.survey import Survey
from condctl.kube.checkpoint_store import CheckpointStore
from condctl.kube.client import Client, readable_reply
from condctl.kube.discovery import resolve
from condctl.kube.errors import Conflict, Forbidden, NotFound
from condctl.kube.heartbeat_store import HeartbeatStore
from condctl.kube.kubeconfig import Access
from condctl.kube.status import StatusWriter, conflict_pause

_ATTEMPTS = 100


@click.command()
@selection_options
@connection_options
@lease_options
@option("--dry-run", is_flag=True, help="Only say what would be removed.")
def release(
    selection: Selection, connection: Connection, lease_flags: LeaseFlags, dry_run: bool
) -> None:
    """Remove condctl's conditions, checkpoint and heartbeat, and nothing else.

    For uninstalling, or before changing the prefix. Stop `condctl run` first, or it will put them
    back, and give the config or flags that it ran with.

    \b
    Examples:
      condctl release --config condctl.yaml --dry-run
      condctl release --target widgets.example.com -A
    """
    rules, access = selection.rules(), connection.access()
    rules = placed(rules, connection.scope(access.namespace))
    leases = lease_flags.leases(rules, connection.home(access))
    if asyncio.run(_release_all(access, rules, leases, dry_run)):
        raise click.exceptions.Exit(1)


async def _release_all(access: Access, rules: list[Rule], leases: Leases, dry_run: bool) -> int:
    """Returns how many objects failed."""
    failed = released = 0
    covered = []
    async with Client(access) as client:
        for rule in rules:
            resource = await resolve(client, rule.kind)
            check_target_group(resource.group)
            writer = StatusWriter(client, resource)
            covered.append(Coverage.of(rule, resource))
            if rule.to is Destination.COMPANION:
                covered.append(covered[-1].of_companions(resource.kind))
                released += await _remove_companions(client, resource, rule, dry_run)
            for target in (
                await Survey(client).targets(resource, rule)
                if rule.to is Destination.TARGET
                else ()
            ):
                name = printable(f"{resource.kind} {target.path}")
                try:
                    removed = (
                        releasable(rule, target)
                        if dry_run
                        else await _release(writer, rule, target)
                    )
                except CondctlError as error:
                    failed += 1
                    click.echo(f"error: {name}: {printable(str(error))}", err=True)
                    continue
                if removed:
                    released += 1
                    click.echo(
                        f"{name}: {'would remove' if dry_run else 'removed'} {', '.join(removed)}"
                    )
        if not (released or failed):
            click.echo("Found no conditions of condctl's.")
        if leases.checkpoint:
            await _remove_checkpoint(CheckpointStore(client, leases), dry_run)
        if leases.heartbeat and not (failed or dry_run):
            await _remove_heartbeat(HeartbeatStore(client, leases.namespace), covered)
    return failed


async def _remove_companions(client: Client, resource: Resource, rule: Rule, dry_run: bool) -> int:
    survey, count = Survey(client), 0
    for target in await survey.targets(resource, rule):
        for thing in await survey.surroundings(replace(rule, workloads=(), needs=()), target):
            if isinstance(thing, Related) and thing.companion and target.uid in thing.owners:
                with contextlib.suppress(NotFound):
                    if not dry_run:
                        await StatusWriter(client, OPERATOR_STATUSES).delete_companion(
                            thing.companion
                        )
                done = "would remove" if dry_run else "removed"
                click.echo(printable(f"{resource.kind} {target.path}: {done} its companion"))
                count += 1
    return count


async def _remove_heartbeat(store: HeartbeatStore, covered: list[Coverage]) -> None:
    """Left in place, it would have these targets shown as stale. Other instances' beats stay."""
    try:
        before = await store.read()
        if without_coverage(before, covered) != before and not await store.change(
            lambda annotations: without_coverage(annotations, covered)
        ):
            await store.remove()
    except (NotFound, Conflict):
        return
    except Forbidden as error:
        click.echo(f"warning: Lease {HEARTBEAT_LEASE} is left, if there is one: {error}", err=True)


async def _remove_checkpoint(store: CheckpointStore, dry_run: bool) -> None:
    for index in range(CHECKPOINT_PARTS):
        name = f"Lease {store.leases.namespace}/{store.name(index)}"
        try:
            if await store.exists(index):
                if not dry_run:
                    await store.remove(index)
                click.echo(f"{name}: {'would remove' if dry_run else 'removed'} the checkpoint")
        except NotFound:
            continue
        except Forbidden as error:
            # A checkpoint that stays behind does no harm, so the right to it is optional here too.
            click.echo(f"warning: {name} is left, if there is one: {error}", err=True)
            return


async def _release(writer: StatusWriter, rule: Rule, target: Target) -> list[str]:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            if attempt > 1:
                with readable_reply():
                    target = read_target(await writer.read(target.namespace, target.name))
            if types := releasable(rule, target):
                await writer.patch_conditions(target, [], dropped=types)
            return types
        except NotFound:
            return []
        except Conflict:
            await asyncio.sleep(conflict_pause(attempt))
    raise CondctlError(f"it changed during each of {_ATTEMPTS} attempts")
