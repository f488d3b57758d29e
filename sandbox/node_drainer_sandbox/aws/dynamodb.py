"""DynamoDB. Calls on items go straight to moto's handler, since the way through its server costs much more."""

import json
from threading import Lock

from botocore import xform_name
from moto.core.exceptions import JsonRESTError
from moto.dynamodb.responses import DynamoHandler

from ..cluster.kube import Json
from .iam import ACCOUNT, REGION, AwsError

ON_ITEMS = ("DeleteItem", "GetItem", "PutItem", "Query")


class Tables:
    def __init__(self) -> None:
        # moto's conditional writes are not atomic.
        self.lock = Lock()
        self._handler = DynamoHandler()
        self._handler.current_account, self._handler.region = ACCOUNT, REGION

    def answer(self, operation: str, parameters: Json) -> str:
        with self.lock:
            self._handler.body = parameters
            try:
                return json.dumps(getattr(self._handler, xform_name(operation))().result)
            except JsonRESTError as error:
                raise AwsError(error.error_type.rpartition("#")[2], error.message) from None
