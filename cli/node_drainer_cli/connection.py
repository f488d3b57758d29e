"""The way to a deployed drainer: its stack, its function and its table, with AWS credentials alone."""

import json
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from node_drainer import __version__
from node_drainer.aws import groups
from node_drainer.aws.clients import Aws, error_code, is_denial
from node_drainer.aws.coverage import Coverage
from node_drainer.commands import events
from node_drainer.commands.stored import Stored
from node_drainer.model.result import Outcome
from node_drainer.model.wire import Json
from node_drainer.settings import OUTPUT_DESCRIPTION, Installation, InvalidInput, group_name, not_our_group, unknown

from .errors import Exit, Failure
from .terminal.output import warn

# An invocation may take 15 minutes, and must not be sent twice.
_INVOKE = Config(connect_timeout=5, read_timeout=910, tcp_keepalive=True, retries={"total_max_attempts": 1})
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "InvalidClientTokenId",
    "UnrecognizedClient",
    "SignatureDoesNotMatch",
    "RequestExpired",
)
_REFUSALS = {Outcome.IGNORED: Exit.INPUT, Outcome.NODE_NOT_FOUND: Exit.INPUT, Outcome.FAILED: Exit.UNAVAILABLE}


@dataclass
class Connection:
    profile: str | None
    region: str | None
    stack: str | None
    construct: str | None
    cluster: str | None = None

    @cached_property
    def _session(self) -> Any:
        return boto3.Session(profile_name=self.profile, region_name=self.region)

    @cached_property
    def aws(self) -> Aws:
        config = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard"})
        return Aws(self._session, config, call_seconds=120)

    @cached_property
    def function_name(self) -> str:
        where = f"in {self._session.region_name}"
        pages = self.aws["cloudformation"].get_paginator("describe_stacks")
        try:
            stacks = list(pages.paginate(**({"StackName": self.stack} if self.stack else {})).search("Stacks"))
        except exceptions.ClientError as error:
            if error_code(error) != "ValidationError":
                raise
            raise Failure(f"There is no stack {self.stack} {where}. Check --stack, --region and --profile.") from None
        found = {
            (stack["StackName"], output["OutputKey"].rpartition("FunctionName")[0]): output["OutputValue"]
            for stack in stacks
            for output in stack.get("Outputs", ())
            if output.get("Description") == OUTPUT_DESCRIPTION
        }
        if not found:
            subject = f"Stack {self.stack} has no" if self.stack else "No stack has a"
            raise Failure(f"{subject} node drainer {where}. Deploy one, or check --region and --profile.")
        chosen = [name for (_, construct), name in found.items() if self.construct in (None, construct)]
        if self.cluster is not None:
            chosen = self._of_cluster(chosen, self.cluster.strip().rpartition(":cluster/")[2])
        if len(chosen) != 1:
            choices = "; ".join(f"--stack {stack} --construct {construct}" for stack, construct in found)
            raise Failure(f"Choose one drainer, with --cluster NAME or one of these: {choices}", Exit.INPUT)
        return str(chosen[0])

    def _of_cluster(self, functions: list[str], cluster: str) -> list[str]:
        clusters = {}
        for name in functions:
            try:
                clusters[name] = stored_settings(self._configuration_of(name)).get("cluster_name", "")
            except exceptions.ClientError as error:
                # Another team's function may be none of the caller's business.
                if not is_denial(error) or (name == functions[-1] and cluster not in clusters.values()):
                    raise
        if functions and cluster not in clusters.values():
            raise Failure(f"--cluster: {unknown(cluster, set(clusters.values()))}", Exit.INPUT)
        return [name for name in clusters if clusters[name] == cluster]

    def _configuration_of(self, function_name: str) -> Json:
        return dict(self.aws["lambda"].get_function_configuration(FunctionName=function_name))

    @cached_property
    def configuration(self) -> Json:
        return self._configuration_of(self.function_name)

    @cached_property
    def installation(self) -> Installation:
        """Every command but `settings` starts here, so none sends an event that the function would misread."""
        stored = stored_settings(self.configuration)
        if stored.get("version") != __version__:
            raise Failure(
                f"This command is version {__version__}, and the stack is {stored.get('version') or 'older'}. "
                "Install the command of the stack's version, or upgrade the stack: `node-drainer settings > "
                "prod.yaml` still works, and docs/guides/upgrade.md has the rest.",
                Exit.PROBLEM,
            )
        return Installation.model_validate(stored)

    @cached_property
    def stored(self) -> Stored:
        return Stored(self.aws, self.installation.table, warn)

    @cached_property
    def caller(self) -> str:
        return str(self._session.client("sts").get_caller_identity()["Arn"])

    @property
    def where(self) -> str:
        account = self.installation.role_arn.split(":")[4]
        return f"cluster {self.installation.cluster_name} (account {account}, {self._session.region_name})"

    def our_group(self, written: str, or_any: bool = False) -> str:
        try:
            name = group_name(written)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        if not (self.groups.covers(name) or (or_any and any(groups.describe(self.aws, [name])))):
            raise InvalidInput(not_our_group(name, self._group_names))
        return name

    @cached_property
    def _group_names(self) -> list[str]:
        return list(self.installation.auto_scaling_groups or self.groups.describe())

    def is_like_a_group(self, name: str) -> bool:
        """EKS names its nodes with dots, or after their instances. Few tools put dots into a group's name."""
        return not re.search("[./]", name) or bool(get_close_matches(name, self._group_names))

    @cached_property
    def groups(self) -> Coverage:
        return Coverage(self.aws, self.installation)

    def is_group(self, name: str) -> bool:
        return name.startswith("arn:") or self.groups.covers(name)

    def invoke(self, event: Any) -> Json:
        events.parse(event)  # A mistake that reached the function would set off its alarm.
        _ = self.installation
        client = self._session.client("lambda", config=_INVOKE)
        response = client.invoke(FunctionName=self.function_name, Payload=json.dumps(event))
        answer: Json = json.load(response["Payload"])
        if "FunctionError" in response:
            raise Failure(f"The function failed: {answer.get('errorMessage')}. Its logs say more.")
        return answer

    def command(self, name: str, **arguments: Any) -> Json:
        answer = self.invoke({"command": name} | arguments)
        if answer.get("outcome") in _REFUSALS:
            raise Failure(answer["message"], _REFUSALS[answer["outcome"]])
        return answer


def stored_settings(configuration: Json) -> Json:
    """As a function's environment has them, unchecked, so that this works for a stack of any version."""
    variables = configuration.get("Environment", {}).get("Variables", {})
    ours = (json.loads(text) for name, text in variables.items() if re.fullmatch(r"NODE_DRAINER_\w*SETTINGS", name))
    return {name: value for each in ours for name, value in each.items()}


def explain(error: Exception) -> str:
    """An AWS error, with its remedy."""
    if isinstance(error, exceptions.NoRegionError):
        return "No region is set. Give --region, or set AWS_REGION."
    if isinstance(error, exceptions.NoCredentialsError):
        return "No AWS credentials were found. Log in, or give --profile."
    if isinstance(error, exceptions.ProfileNotFound):
        return f"{error}. `aws configure list-profiles` shows yours."
    expired = exceptions.SSOError | exceptions.TokenRetrievalError | exceptions.CredentialRetrievalError
    if isinstance(error, expired) or error_code(error).startswith(_BAD_CREDENTIALS):
        return "Your AWS credentials have expired or are not valid. Log in again, or give --profile."
    if is_denial(error):
        return f"{error}. docs/permissions.md lists what the command line needs."
    return str(error)
