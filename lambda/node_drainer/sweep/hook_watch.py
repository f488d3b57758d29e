"""The sweep's part: see whether any group needs hooks put on or taken off, and call the keeper if so."""

import json

from ..aws import groups
from ..groups import hooks, ledger
from ..outside.clients import Clients
from .periodic import SweepState, rotating_sample

# A hook that someone changed or deleted shows only when its group is asked, so each sweep asks a few.
SAMPLED = 3


class HookWatch:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._documents = ledger.documents(clients.table)
        self._asked_for: set[str] = set()

    def run(self, sweep: SweepState) -> None:
        clients = self._clients
        known = self._documents.get(ledger.KEY) or ledger.Ledger()
        sweep.problems += known.problems.values()
        unhooked = known.unhooked(sweep.groups)
        sampled = rotating_sample(sweep.groups, clients.clock.now(), SAMPLED).difference(unhooked)
        suspects = [name for name in sampled if not self._is_hooked(name)]
        if suspects or unhooked or known.departed(sweep.groups):
            keeper, event = clients.installation.hook_keeper, json.dumps({"suspects": suspects})
            clients.aws.call("lambda", "invoke", FunctionName=keeper, InvocationType="Event", Payload=event)
        # A keeper that cannot run leaves no problem in the ledger. One that can has done its work by the next sweep.
        missing = {*unhooked, *suspects} - known.problems.keys()
        if still := sorted(missing & self._asked_for):
            sweep.problems.append(
                f"Group {still[0]} lacks our hooks, and the hook keeper has not put them on. Read its log."
            )
        self._asked_for = missing

    def _is_hooked(self, name: str) -> bool:
        installation = self._clients.installation
        present = groups.hooks_on(self._clients.aws, name)
        return not hooks.lacking(hooks.wanted(installation, installation.name), present)
