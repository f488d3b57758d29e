"""The one endpoint for AWS. It holds each call against IAM, then answers it or hands it to moto."""

import inspect
import io
import json
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from botocore import xform_name
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.request import Request as MotoRequest
from moto.core.request import determine_request_protocol
from moto.core.routing import get_service_router
from moto.core.serialize import get_serializer_class
from moto.core.utils import get_service_model
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.wrappers import Response

from ..cluster.kube import Json
from . import alarms
from .dynamodb import ON_ITEMS, Tables
from .groups import AutoScalingGroup
from .iam import AwsError, Iam, Role, arn
from .server import WsgiServer

ELB = "elasticloadbalancing"
# The parameter that names the resource of an action, for those that IAM can scope.
RESOURCES: dict[str, Callable[[Json], str]] = {
    "dynamodb": lambda p: arn("dynamodb", f"table/{p.get('TableName')}"),
    "eks": lambda p: arn("eks", f"cluster/{p.get('name')}"),
    "events": lambda p: arn("events", f"event-bus/{p['Entries'][0].get('EventBusName', 'default')}"),
    "sns": lambda p: str(p.get("TopicArn")),
    "lambda": lambda p: arn("lambda", f"function:{p['FunctionName'].rpartition(':')[2]}") if p else "*",
}


@dataclass(frozen=True)
class Call:
    # Empty for the sandbox's own user, who may do anything.
    role: str
    action: str
    parameters: Json


def no_fault(_: Call) -> None:
    pass


class Gateway:
    def __init__(self, iam: Iam) -> None:
        self._iam = iam
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._tables = Tables()
        self.alarms = alarms.Alarms()
        # Services that the sandbox answers itself: objects with a method for each operation.
        self.services: dict[str, Any] = {}
        # By name, for the ARN and the tags that a policy is held against.
        self.groups: Callable[[str], AutoScalingGroup | None] = lambda _: None
        self.group_of: Callable[[str], str] = lambda _: ""
        # Answers a call to CloudFormation that is about the stack of a group, which moto does not have.
        self.group_stacks: Callable[[Mapping[str, str]], str | None] = lambda _: None
        # Paths that are not AWS APIs, by their first segment.
        self.routes: dict[str, Callable[[list[str], bytes], tuple[bytes, dict[str, str]]]] = {}
        # Sees each call before it is served, and may raise AwsError.
        self.fault: Callable[[Call], None] = no_fault
        self.calls: list[Call] = []
        self.denied: list[Call] = []
        self._server = WsgiServer(self.serve)
        self.port = self._server.port

    def serve(self, environ: Json, start_response: Any) -> Iterable[bytes]:
        first, *rest = environ["PATH_INFO"].strip("/").split("/")
        signed = re.search(r"Credential=([^/]+)/\d+/[^/]+/([^/]+)/", environ.get("HTTP_AUTHORIZATION", ""))
        if first in self.routes and not signed:
            body, headers = self.routes[first](rest, environ["wsgi.input"].getvalue())
            return Response(body, headers=headers, content_type="application/json")(environ, start_response)
        key, service = signed.groups() if signed else ("", "s3")
        try:
            response = self._call(key, service, environ)
        except AwsError as error:
            response = _error_response(service, error)
        if response is not None:
            response.headers["x-amzn-RequestId"] = str(uuid.uuid4())
            return response(environ, start_response)
        with self._tables.lock if service == "dynamodb" else nullcontext():
            return list(self._moto(environ, start_response))

    def _call(self, key: str, service: str, environ: Json) -> Response | None:
        """Answer the call, or return None to leave it to moto."""
        role = self._iam.by_key(key)
        if key == "EXPIRED":
            raise AwsError("ExpiredToken", "The security token included in the request is expired", 403)
        body = environ["wsgi.input"].getvalue()
        if service == "cloudformation" and not role and (xml := self.group_stacks(dict(parse_qsl(body.decode())))):
            return Response(xml)
        # Anyone may ask STS who they are.
        if service == "sts" or (service not in (*self.services, "dynamodb") and not role):
            return None
        if role and environ.get("HTTP_X_AMZ_TARGET", "").endswith(".DescribeAlarms"):
            self.calls.append(call := Call(role.name, alarms.ACTION, json.loads(body)))
            self.fault(call)
            return Response(json.dumps(self.alarms.describe(role, call.parameters)))
        if (target := environ.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2]) in ON_ITEMS and service == "dynamodb":
            return Response(self.on_items(role, target, json.loads(body)))
        request = MotoRequest(environ | {"wsgi.input": io.BytesIO(body)})
        # Two APIs share the name of Elastic Load Balancing.
        api = {"2012-06-01": "elb", "2015-12-01": "elbv2"}[request.values["Version"]] if service == ELB else service
        operation, in_path = get_service_router(api).match(request)
        protocol = determine_request_protocol(get_service_model(api), request)
        if protocol == "json":
            parameters = json.loads(body)
        elif protocol == "rest-json":
            parameters = in_path
        else:
            parsed = PROTOCOL_PARSERS[protocol](operation).parse({"values": request.values, "headers": request.headers})
            parameters = dict(parsed)
        action = f"{service}:{'InvokeFunction' if operation.name == 'Invoke' else operation.name}"
        self._admit(role, action, parameters)
        if service not in self.services:
            return None
        if operation.name == "Invoke":
            return self._invoke(parameters["FunctionName"], request.headers.get("X-Amz-Invocation-Type"), body)
        try:
            method = getattr(self.services[service], xform_name(operation.name))
            inspect.signature(method).bind(**parameters)
        except AttributeError:
            raise AwsError("NotImplemented", f"the sandbox does not model {action}") from None
        except TypeError as error:
            raise AwsError("NotImplemented", f"the sandbox does not model this use of {action}: {error}") from None
        answer = get_serializer_class(api, protocol)(operation_model=operation).serialize(method(**parameters))
        return Response(answer["body"], answer["status_code"], dict(answer["headers"]))

    def on_items(self, role: Role | None, operation: str, parameters: Json) -> str:
        """Answer a call on DynamoDB's items. Most calls are these, so they go past moto's routing."""
        self._admit(role, f"dynamodb:{operation}", parameters)
        return self._tables.answer(operation, parameters)

    def _admit(self, role: Role | None, action: str, parameters: Json) -> None:
        self.calls.append(call := Call(role.name if role else "", action, parameters))
        if role:
            self._authorize(role, call)
        self.fault(call)

    def _authorize(self, role: Role, call: Call) -> None:
        service, _, operation = call.action.partition(":")
        resource = RESOURCES.get(service, lambda _: "*")(call.parameters)
        tags = None
        if service == "autoscaling" and not operation.startswith("Describe"):
            name = call.parameters.get("AutoScalingGroupName") or self.group_of(call.parameters.get("InstanceId", ""))
            group = self.groups(name) or AutoScalingGroup(name)
            resource, tags = group.arn, group.tags
        listing = call.action == "cloudformation:DescribeStacks" and "StackName" not in call.parameters
        for action in [call.action, "cloudformation:ListStacks"] if listing else [call.action]:
            if not role.allows(action, resource, tags):
                self.denied.append(call)
                raise AwsError("AccessDenied", f"{role.arn} is not authorized to perform: {action} on {resource}", 403)

    def _invoke(self, name: str, kind: str | None, payload: bytes) -> Response:
        functions = self.services["lambda"]
        if kind == "DryRun":
            functions.get(name)
            return Response(status=204)
        if kind == "Event":
            functions.invoke_later(functions.get(name).name, payload)
            return Response(status=202)
        answer, failed = functions.invoke(name, payload)
        return Response(answer, headers={"X-Amz-Function-Error": "Unhandled"} if failed else {})

    def close(self) -> None:
        self._server.close()


def _error_response(service: str, error: AwsError) -> Response:
    fault = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if service == "ec2":
        return Response(f"<Response><Errors>{fault}</Errors></Response>", error.status)
    if service in ("autoscaling", "cloudformation", "sns", "sts", ELB):
        return Response(f"<ErrorResponse>{fault}</ErrorResponse>", error.status)
    body = json.dumps({"__type": error.code, "message": str(error)})
    return Response(body, error.status, {"X-Amzn-ErrorType": error.code})
