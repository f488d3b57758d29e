"""AWS clients, made on first use and kept for the life of the process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ..model.clock import within
from ..model.wire import Json

AWS_ERRORS = (BotoCoreError, ClientError)

# A missing VPC endpoint shows as a connection that never opens, so give up on it early. Standard
# retries have jitter; longer outages are ridden out by the caller, which has a deadline to watch.
_CONFIG = Config(
    connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 2}, max_pool_connections=32
)
# For a whole call, with both of its attempts.
CALL_SECONDS = 15
# A drain depends on neither the table nor EventBridge, so it should not wait long for them.
_IMPATIENT = _CONFIG.merge(Config(connect_timeout=1, read_timeout=2))
# STS is never called: its client only signs, and EKS accepts no host but AWS's own.
_SIGN_ONLY = Config(ignore_configured_endpoint_urls=True, signature_version="v4")


class BadAnswer(BotoCoreError):  # type: ignore[misc]
    fmt = "{operation} got no usable answer: {why}"


class Aws:
    def __init__(self, session: Any = None, config: Any = None, call_seconds: float | None = None) -> None:
        self._config = config
        self._call_seconds = call_seconds
        self._session = session or boto3.Session()
        self._clients: dict[str, Any] = {}
        self._lock = Lock()

    @property
    def region(self) -> str:
        return str(self._session.region_name)

    def __getitem__(self, service: str) -> Any:
        with self._lock:  # Clients are thread-safe. Making them is not.
            if service not in self._clients:
                usual = _IMPATIENT if service in ("dynamodb", "events") else _CONFIG
                config = _SIGN_ONLY if service == "sts" else self._config or usual
                self._clients[service] = self._session.client(service, config=config)
            return self._clients[service]

    def call(self, service: str, operation: str, **arguments: Any) -> Json:
        """Raises one of AWS_ERRORS, whatever goes wrong."""
        return self._checked(operation, partial(getattr(self[service], operation), **arguments))

    def each(self, service: str, operation: str, key: str, optional: bool = False, **arguments: Any) -> Iterator[Json]:
        """The items under that key. Unless it is `optional`, a page without it does not count as empty."""
        pages = iter(self[service].get_paginator(operation).paginate(**arguments))
        while page := self._checked(operation, partial(next, pages, {})):
            if key not in page and not optional:
                raise BadAnswer(operation=operation, why=f"it has no {key}")
            yield from page.get(key, ())

    def _checked(self, operation: str, send: Callable[[], Json]) -> Json:
        try:
            answer = within(self._call_seconds or CALL_SECONDS, send)
        except AWS_ERRORS:
            raise
        except Exception as error:  # On a proxy's page, botocore's parsers raise whatever they run into.
            raise BadAnswer(operation=operation, why=repr(error)[:200]) from error
        # An empty answer would read as "no such item", or as a write that succeeded.
        if answer and not answer["ResponseMetadata"].get("RequestId"):
            raise BadAnswer(operation=operation, why="it has no request id, so it is not from AWS")
        return answer


def error_code(error: Exception) -> str:
    return str(error.response["Error"].get("Code", "")) if isinstance(error, ClientError) else ""


@contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    """Go on after the block if AWS answers with one of these codes."""
    try:
        yield
    except ClientError as error:
        if error_code(error) not in codes:
            raise


def is_denial(error: Exception) -> bool:
    """Throttling and outages pass. A missing right does not."""
    return error_code(error).startswith(("AccessDenied", "UnauthorizedOperation"))
