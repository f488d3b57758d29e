"""Answering CloudFormation, for the installer and the hook keeper."""

import json
import urllib.request
from collections.abc import Callable

from .clock import Clock, persist
from .model.wire import Json
from .telemetry import log


def answer(event: Json, identity: str, work: Callable[[], None]) -> None:
    """A new `identity` makes a new resource, after which CloudFormation has us delete the old one."""
    reply = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")}
    reply["PhysicalResourceId"] = event.get("PhysicalResourceId") if event["RequestType"] == "Delete" else identity
    try:
        work()
        reply["Status"] = "SUCCESS"
    except Exception as error:  # Without a reply, CloudFormation waits until its time is up.
        log.exception("The custom resource failed")
        reply |= {"Status": "FAILED", "Reason": str(error)[:1500]}
    request = urllib.request.Request(
        event["ResponseURL"], json.dumps(reply).encode(), {"Content-Type": ""}, method="PUT"
    )
    persist(Clock(), 30, (OSError,), lambda: urllib.request.urlopen(request, timeout=10).close())
