"""Putting our hooks on groups, and taking them off. It names no hook but ours.

A keeper locks the ledger, and notes a group there before it hooks it. So whoever locks the ledger next knows of
every hook, and once the stack has taken them away, no late keeper puts one back.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..aws import groups
from ..aws.clients import AWS_ERRORS, error_code
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..model.clock import persist
from ..outside.clients import Clients
from . import hooks, ledger
from .ledger import Ledger

T = TypeVar("T")

# No group is begun after this much of a batch, and no call is sent after the second, which leaves it time to end.
BATCH_SECONDS = 30
LAST_CALL_SECONDS = 90
LOCK_SECONDS = 120
PATIENCE_SECONDS = 30
# No batch of a deployment begins later, so that CloudFormation has its answer within the function's 15 minutes.
DEPLOY_SECONDS = 500


class LedgerBusy(Exception):
    """Another keeper has the ledger."""


class Unhooked(Exception):
    """Some group's hooks are not as the stack wants them."""


class Keeper:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._documents = ledger.documents(clients.table)
        self._began = 0.0

    def catch_up(self, suspects: Collection[str]) -> None:
        """For the sweep. It does nothing while the stack is between two settings, or has taken the hooks away."""
        known = self._documents.get(ledger.KEY)
        if known and known.settings == ledger.digest(self._clients.installation):
            known.groups |= {name: "" for name in suspects if name in known.groups}
            self._mend_batch(known, self._due(known))

    def install(self) -> None:
        settings = ledger.digest(self._clients.installation)
        known = persist(self._clients.clock, LOCK_SECONDS, (TableError,), partial(self._documents.get, ledger.KEY))
        if known and known.succeeded == settings:
            # A rollback that failed would leave the stack unable to take the remedy. The sweep reports what is left.
            with suppress(Unhooked):
                self._deploy(settings)
            return
        self._refuse_to_drop_every_group()
        self._deploy(settings)

    def _refuse_to_drop_every_group(self) -> None:
        """Refuse settings that match no group while some group has our hook.

        Then group_tags is probably mistyped, or the groups lack the cluster's tag.
        """
        aws, installation, coverage = self._clients.aws, self._clients.installation, self._clients.groups
        if self._patiently(coverage.describe):
            return
        for group in self._patiently(lambda: list(groups.tagged(aws, {}))):
            name = group["AutoScalingGroupName"]
            if self._patiently(partial(groups.hooks_on, aws, name)).keys() & {installation.name, installation.hook}:
                raise Unhooked(
                    f"No group is left among {coverage}, so {name} would lose our hook. Correct group_tags or "
                    "skip_groups, or set enabled=false to remove every hook."
                )

    def uninstall(self) -> None:
        try:
            self._deploy("")
        except TableError as error:
            log.warning("Removing hooks without the ledger", error=str(error))
            for name in self._patiently(self._clients.groups.describe):
                self._began = self._clients.clock.now()
                self._patiently(partial(self._set_hooks, name, []))

    def _deploy(self, settings: str) -> None:
        tried: set[str] = set()

        def one_batch() -> tuple[Ledger, bool]:
            known = self._documents.get(ledger.KEY) or Ledger()
            if not tried:  # The settings may be new, so every group is looked at again.
                known.groups = dict.fromkeys(known.groups, "")
            known.settings = settings
            due = {name: arn for name, arn in self._due(known).items() if name not in tried}
            tried.update(self._mend_batch(known, due))
            done = tried >= due.keys()
            if done and not known.problems:
                known.succeeded = settings
                self._store(known)
            return known, done

        clock = self._clients.clock
        ends = clock.now() + DEPLOY_SECONDS
        known, done = persist(clock, 2 * LOCK_SECONDS, (LedgerBusy, TableError), one_batch)
        while not done and clock.now() < ends:
            known, done = persist(clock, 2 * LOCK_SECONDS, (LedgerBusy, TableError), one_batch)
        problems = [*known.problems.values(), *([] if done else ["Time ran out before every group was reached."])]
        if problems:
            raise Unhooked(" ".join(problems))

    def _due(self, known: Ledger) -> dict[str, str | None]:
        """For each group that needs work, its ARN, or None if its hooks must go."""
        coverage = self._clients.groups
        ours = self._patiently(coverage.describe)
        if not known.settings:
            return dict.fromkeys([*known.groups, *ours])
        if departed := known.departed(ours):
            # Deleting a hook releases its instances, so one list that lacks the group is not enough.
            ours |= self._patiently(partial(coverage.describe, *departed))
        due: dict[str, str | None] = {name: ours[name]["AutoScalingGroupARN"] for name in known.unhooked(ours)}
        return due | {name: None for name in known.departed(ours) if not self._is_draining(name)}

    def _is_draining(self, name: str) -> bool:
        """Then its hook stays for now, and each sweep asks again."""
        clients = self._clients
        members = self._patiently(lambda: groups.members_of(clients.aws, groups.describe(clients.aws, [name])))
        held = (clients.table.get(each.id) for each in members.get(name, ()) if each.state.endswith(":Wait"))
        return any(record and not record.decided for record in held)

    def _mend_batch(self, known: Ledger, due: dict[str, str | None]) -> list[str]:
        """Returns the groups that it got to."""
        clock = self._clients.clock
        self._began = clock.now()
        if self._began < known.locked_until:
            raise LedgerBusy("Another hook keeper is still at work. Try again.")
        known.locked_until = self._began + LOCK_SECONDS
        known.groups |= dict.fromkeys(due, "")
        self._store(known)
        reached = []
        for name in sorted(due, key=known.problems.__contains__):
            if clock.now() - self._began < BATCH_SECONDS:
                self._work_on(known, name, due[name])
                reached.append(name)
        known.locked_until = 0
        self._store(known)
        return reached

    def _store(self, known: Ledger) -> None:
        if not self._documents.put(ledger.KEY, known):
            raise LedgerBusy("Another hook keeper has changed the ledger. Try again.")

    def _work_on(self, known: Ledger, name: str, arn: str | None) -> None:
        installation = self._clients.installation
        known.problems.pop(name, None)
        wanted = hooks.wanted(installation, installation.name) if arn else []
        try:
            self._patiently(partial(self._set_hooks, name, wanted))
        except (LedgerBusy, *AWS_ERRORS) as error:
            # A group that was deleted meanwhile has no hooks, and needs none.
            if error_code(error) != "ValidationError" or self._exists(name):
                remedy = "Mend that, or add it to skip_groups." if arn else f"Delete hook {installation.hook} yourself."
                known.problems[name] = f"Cannot change the hooks of group {name}: {str(error)[:300]}. {remedy}"
                return
            arn = None
        if arn:
            known.groups[name] = arn
        else:
            del known.groups[name]

    def _exists(self, name: str) -> bool:
        return bool(self._patiently(lambda: list(groups.describe(self._clients.aws, [name]))))

    def _set_hooks(self, name: str, wanted: list[hooks.HookSpec]) -> None:
        installation = self._clients.installation
        present = groups.hooks_on(self._clients.aws, name)
        for spec in hooks.lacking(wanted, present):
            self._send("put_lifecycle_hook", name, **spec)
        unwanted = {installation.hook, installation.launch_hook} - {spec["LifecycleHookName"] for spec in wanted}
        for hook in sorted(unwanted & present.keys()):
            self._send("delete_lifecycle_hook", name, LifecycleHookName=hook)

    def _send(self, operation: str, name: str, **hook: object) -> None:
        if self._clients.clock.now() - self._began > LAST_CALL_SECONDS:
            raise LedgerBusy("time ran out")
        self._clients.aws.call("autoscaling", operation, AutoScalingGroupName=name, **hook)
        log.info("Changed a hook", operation=operation, group=name, hook=hook["LifecycleHookName"])

    def _patiently(self, call: Callable[[], T]) -> T:
        """Throttling passes, and so does a denial just after the role's policy was deployed."""
        return persist(self._clients.clock, PATIENCE_SECONDS, AWS_ERRORS, call, _is_final)


def _is_final(error: Exception) -> bool:
    return error_code(error) in ("ValidationError", "LimitExceeded")
