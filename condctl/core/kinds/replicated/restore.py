"""Brings a saved memory up to date.

Two things can have happened since it was saved. The workload may have changed, and condctl may have
published something more, because the checkpoint is written after the conditions.
"""

from msgspec.structs import replace

from condctl.core.kinds.replicated.first_sight import (
    first_sight,
    recall_loss,
    says_rollout,
    take_over_fault,
)
from condctl.core.kinds.replicated.memory import Memory, end_rollout, with_gap
from condctl.core.kinds.replicated.observation import observe
from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.kinds.replicated.saved import SavedMemory, checksum, from_saved
from condctl.core.model.clocks import Moment
from condctl.core.model.conditions import Reason
from condctl.core.model.policy import Policy
from condctl.core.model.prior import Prior


def restore(
    saved: SavedMemory, gap: float, workload: Replicas, prior: Prior, policy: Policy, at: Moment
) -> Memory:
    then = from_saved(saved, workload, at.now)
    if then.degraded and prior.no_faults:
        # The fault was seen to end after this was saved, so the rest is out of date too.
        return first_sight(workload, prior, policy, at)
    new_template = _has_new_template(saved, workload)
    if (then.rollout.active or new_template) and _has_completed(saved, workload):
        then, new_template = (
            end_rollout(replace(then, workload=workload, loss=None, growth=None)),
            False,
        )
    elif then.rollout.active and prior.no_rollouts:
        then = end_rollout(then)
    if new_template:
        before = replace(then.workload, template=workload.template + 1, generation=0, version="")
        memory = observe(replace(then, workload=before), workload, policy, at.now)
        memory = replace(memory, rollout=replace(memory.rollout, began=None))
    else:
        memory = observe(then, workload, policy, at.now)
    if _was_overtaken(then, memory, prior):
        return first_sight(workload, prior, policy, at)
    if not then.degraded:
        memory = _take_over_later_fault(then, memory, prior, at.now)
    return with_gap(memory, gap)


def _has_new_template(saved: SavedMemory, workload: Replicas) -> bool:
    if saved.revision and workload.revision and workload.observed and not workload.paused:
        # The revision shows a change that was undone, and ignores how the server prints it.
        if saved.revision != checksum(workload.revision):
            return saved.template != workload.template or saved.rollout is None
        # Recreate gives out a new revision only once the old pods are gone.
        if workload.outdated <= 0 and not workload.emptied:
            return False
    return saved.template != workload.template


def _has_completed(saved: SavedMemory, workload: Replicas) -> bool:
    """Whether the controller finished a rollout meanwhile, whatever became of its pods since."""
    # A StatefulSet's first status has one revision too, before any of its pods is ready.
    done = workload.report is Report.DONE or (
        workload.report is Report.ONE_REVISION and saved.completion != 0
    )
    changed = checksum(workload.completion) != saved.completion
    return done and changed and workload.observed and workload.replaced


def _was_overtaken(then: Memory, memory: Memory, prior: Prior) -> bool:
    """Whether a rollout or scale was published that neither the record nor the workload shows."""
    if memory.workload.rolled_out or then.rollout.active or memory.rollout.active:
        return False
    scaling = prior.progressing is Reason.SCALING and not (then.scaling or memory.scaling)
    return scaling or says_rollout(prior)


def _take_over_later_fault(then: Memory, memory: Memory, prior: Prior, now: float) -> Memory:
    # A workload that was whole then and is whole now is not the one that has lost pods.
    if then.loss or not memory.workload.rolled_out:
        memory = recall_loss(memory, prior, now)
    return take_over_fault(memory, prior)
