"""The entry point of the function that keeps our hooks on the groups that are found by tag.

CloudFormation and the sweep call it. What it puts and deletes comes from its own settings, never from its event.
"""

import os
from contextlib import suppress
from typing import Any

from .aws import custom_resource
from .aws.clients import Aws
from .groups.keeper import Keeper, LedgerBusy
from .model.clock import Clock
from .model.wire import Json
from .outside.clients import Clients
from .settings import Installation


def handler(event: Json, context: Any) -> None:
    def keeper() -> Keeper:
        return Keeper(Clients(Installation.from_environment(os.environ), Aws(), Clock()))

    if "RequestType" not in event:
        with suppress(LedgerBusy):  # The next sweep asks again.
            keeper().catch_up(event.get("suspects", ()))
    elif event["RequestType"] == "Delete":
        custom_resource.answer(event, "hooks", lambda: keeper().uninstall())
    else:
        custom_resource.answer(event, "hooks", lambda: keeper().install())
