"""Replacing an instance ahead of the event that AWS has scheduled for it. Each sweep asks, so no news can be lost."""

from ..aws import ec2, groups
from ..aws.clients import AWS_ERRORS
from ..aws.telemetry import log
from ..model.clock import to_text
from ..model.result import Outcome, result
from ..outside.clients import Clients
from .periodic import SweepState


def replace_ahead(clients: Clients, sweep: SweepState) -> None:
    serving = {each.id: each.group for group in sweep.members.values() for each in group if each.state == "InService"}
    events = ec2.scheduled(clients.aws) if serving else {}
    horizon = clients.clock.now() + clients.installation.maintenance_lead
    due = [key for key in events if key in serving and events[key]["at"] <= horizon]
    # One a minute for each group, the most urgent first, in case its nodes do not take turns.
    for group, key in {serving[key]: key for key in sorted(due, key=lambda key: -events[key]["at"])}.items():
        what = f"AWS has scheduled {events[key]['code']} of {key} for {to_text(events[key]['at'])}"
        try:
            if clients.installation.hook not in groups.hooks_on(clients.aws, group):
                continue  # Its pods would only die sooner. Another periodic task reports the missing hook.
            groups.replace_instance(clients.aws, key)
        except AWS_ERRORS as error:
            sweep.problems.append(f"{what}, and {group} did not replace it: {error}. Terminate it through its group.")
        else:
            log.info(f"{what}, so its group replaces it", group=group)
            sweep.results.append(result(Outcome.IN_PROGRESS, f"{what}, so its group replaces it.", key))
