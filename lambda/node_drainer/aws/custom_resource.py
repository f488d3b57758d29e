"""Answering CloudFormation, for the functions behind the stack's custom resources."""

import json
import urllib.request
from collections.abc import Callable

from botocore.config import Config

from ..model.clock import Clock, persist
from ..model.wire import Json
from .clients import Aws
from .telemetry import log

# For calls to the main function, which can take a cold start and several timeouts of its own.
_PATIENT = Config(connect_timeout=3, read_timeout=60, retries={"mode": "standard", "total_max_attempts": 2})


def patient_aws() -> Aws:
    return Aws(config=_PATIENT, call_seconds=130)


class Later(Exception):
    """Another invocation will answer."""


def answer(event: Json, identity: str, work: Callable[[], None], keeps_identity: bool = False) -> None:
    """A new `identity` makes a new resource, after which CloudFormation has us delete the old one.

    With `keeps_identity`, a failure answers with the old identity, so that the old resource is not deleted.
    """
    reply = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")}
    reply["PhysicalResourceId"] = event.get("PhysicalResourceId") if event["RequestType"] == "Delete" else identity
    try:
        work()
        reply["Status"] = "SUCCESS"
    except Later:
        return
    except Exception as error:  # Without a reply, CloudFormation waits until its time is up.
        log.exception("The custom resource failed")
        reply |= {"Status": "FAILED", "Reason": str(error)[:1500]}
        if keeps_identity:
            reply["PhysicalResourceId"] = event.get("PhysicalResourceId", identity)
    request = urllib.request.Request(
        event["ResponseURL"], json.dumps(reply).encode(), {"Content-Type": ""}, method="PUT"
    )
    persist(Clock(), 30, (OSError,), lambda: urllib.request.urlopen(request, timeout=10).close())
