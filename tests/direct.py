"""The function's AWS clients for the tests that run it in their own process."""

import io
import json
import os
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock
from urllib.parse import unquote, urlsplit

import boto3
from botocore.awsrequest import AWSResponse
from botocore.loaders import create_loader
from werkzeug.test import run_wsgi_app

from node_drainer.aws.clients import Aws
from node_drainer_sandbox.aws.dynamodb import ON_ITEMS
from node_drainer_sandbox.aws.gateway import no_fault
from node_drainer_sandbox.aws.iam import AwsError

SERVICES = ("autoscaling", "cloudwatch", "dynamodb", "ec2", "eks", "elb", "elbv2", "events", "lambda", "sns", "sts")
_by_key = {}


def aws_of(box, function):
    """With the credentials of the function's role. Making clients is slow, so all tests share them."""
    role = function.role
    if role.key not in _by_key:
        environment = box.functions.environment(function)
        with mock.patch.dict(os.environ, environment):
            session = boto3.Session(role.key, role.secret, environment["AWS_SESSION_TOKEN"], environment["AWS_REGION"])
            session._session.register_component("data_loader", models())
            _by_key[role.key] = aws = Aws(session)
            for service in SERVICES:
                aws[service]
            # The answers of the other services are streamed, or come from moto's own server.
            for service in ("autoscaling", "dynamodb", "ec2", "eks", "elb", "elbv2", "events"):
                aws[service].meta.events.register_last("before-send", partial(_skip_the_socket, box.gateway))
            aws["dynamodb"].meta.events.register_last("before-call", partial(_skip_http, box.gateway, role))
    return _by_key[role.key]


@cache
def models():
    """AWS's API models, which each session would otherwise parse again."""
    return create_loader()


def _skip_http(gateway, role, model, params, **_):
    """Most calls are on the table's items. IAM still applies to them, and a call that meets a fault is sent."""
    if model.name not in ON_ITEMS or gateway.fault is not no_fault:
        return None
    try:
        status, answer = 200, json.loads(gateway.on_items(role, model.name, json.loads(params["body"])))
    except AwsError as error:
        status, answer = error.status, {"Error": {"Code": error.code, "Message": str(error)}}
    metadata = {"RequestId": "in-process", "HTTPStatusCode": status}
    return AWSResponse(params["url"], status, {}, None), answer | {"ResponseMetadata": metadata}


def _skip_the_socket(gateway, request, **_):
    """The gateway is in this process too, and a socket nearly doubles the cost of a call.

    A call that meets a fault still takes the socket, so that the client's timeouts apply.
    """
    target, body = urlsplit(request.url), request.body or b""
    if target.port != gateway.port or gateway.fault is not no_fault:
        return None
    body = body.encode() if isinstance(body, str) else body
    environ = {"REQUEST_METHOD": request.method, "PATH_INFO": unquote(target.path), "QUERY_STRING": target.query}
    environ |= {"wsgi.input": io.BytesIO(body), "wsgi.url_scheme": "http", "HTTP_HOST": target.netloc}
    for name, value in request.headers.items():
        key = name.upper().replace("-", "_")
        environ[key if key.startswith("CONTENT_") else f"HTTP_{key}"] = (
            value.decode() if isinstance(value, bytes) else value
        )
    parts, status, headers = run_wsgi_app(gateway.serve, environ, buffered=True)
    return AWSResponse(request.url, int(status[:3]), dict(headers), SimpleNamespace(stream=lambda: parts))
