"""What each resource type of a template does in the sandbox."""

import io
import json
import stat
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..cluster.kube import Json
from ..processes import until
from .bus import Bus
from .eks import Eks
from .fleet import Fleet
from .functions import Function, Functions
from .gateway import Gateway
from .groups import LifecycleHook
from .iam import AwsError, Iam, Role, arn
from .stacks import HalfMade, Resource

# Types that have no effect on anything that the sandbox shows. Any other unknown type fails the deployment.
INERT = (
    "AWS::CDK::Metadata",
    "AWS::ECR::Repository",
    "AWS::KMS::Alias",
    "AWS::KMS::Key",
    "AWS::S3::BucketPolicy",
)
# For all of a role's inline policies together, without white space.
MAX_POLICY_CHARACTERS = 10_240


class Resources:
    def __init__(
        self,
        *,
        gateway: Gateway,
        iam: Iam,
        eks: Eks,
        fleet: Fleet,
        bus: Bus,
        functions: Functions,
        client: Callable[[str], Any],
        folder: Path,
    ) -> None:
        self._gateway = gateway
        self._iam = iam
        self._eks = eks
        self._fleet = fleet
        self._bus = bus
        self._functions = functions
        self._client = client
        self._folder = folder
        self._replies: dict[str, Json] = {}
        gateway.routes["reply"] = self._receive_reply
        self._types: dict[str, Callable[[str, Json, Resource | None], Resource]] = {
            "AWS::AutoScaling::LifecycleHook": self._hook,
            "AWS::CloudWatch::Alarm": self._alarm,
            "AWS::CloudWatch::Dashboard": self._dashboard,
            "AWS::DynamoDB::Table": self._table,
            "AWS::EKS::AccessEntry": self._access_entry,
            "AWS::Events::Rule": self._rule,
            "AWS::IAM::Policy": self._policy,
            "AWS::IAM::Role": self._role,
            "AWS::Lambda::EventInvokeConfig": self._invoke_config,
            "AWS::Lambda::Function": self._function,
            "AWS::Lambda::Permission": self._permission,
            "AWS::Logs::LogGroup": self._log_group,
            "AWS::S3::Bucket": self._bucket,
            "AWS::SNS::Subscription": self._subscription,
            "AWS::SNS::Topic": self._topic,
            "AWS::SSM::Parameter": self._parameter,
        }

    def put(self, kind: str, name: str, properties: Json, old: Resource | None) -> Resource:
        if kind in INERT:
            return Resource(name, attributes={"Arn": name})
        if kind.startswith("Custom::"):
            return self._custom(name, properties, old)
        if kind not in self._types:
            raise AwsError("NotImplemented", f"nothing in the sandbox handles {kind}")
        return self._types[kind](name, properties, old)

    def _hook(self, name: str, p: Json, old: Resource | None) -> Resource:
        fleet, group = self._fleet, p["AutoScalingGroupName"]
        timeout, default = p.get("HeartbeatTimeout", 3600), p.get("DefaultResult", "ABANDON")
        hook = LifecycleHook(p["LifecycleHookName"], p["LifecycleTransition"], timeout, default)
        identity = f"{group}|{hook.name}"
        is_ours = old and old.physical_resource_id == identity
        if hook.name in fleet.group(group).hooks and not is_ours:
            raise AwsError("AlreadyExists", f"The lifecycle hook {hook.name} already exists on group {group}")
        fleet.put_hook(group, hook)
        return Resource(identity, lambda: fleet.delete_hook(group, hook.name))

    def _access_entry(self, name: str, p: Json, old: Resource | None) -> Resource:
        self._eks.put_entry(p)
        return Resource(p["PrincipalArn"], lambda: self._eks.entries.pop(p["PrincipalArn"], None))

    def _rule(self, name: str, p: Json, old: Resource | None) -> Resource:
        return Resource(name, lambda: self._bus.rules.pop(name), {"Arn": self._bus.deploy_rule(name, p)})

    def _role(self, name: str, p: Json, old: Resource | None) -> Resource:
        name, roles = p.get("RoleName", name), self._iam.roles
        role = roles.setdefault(name, Role(name))
        _attach(role, {each["PolicyName"]: each["PolicyDocument"] for each in p.get("Policies", ())})
        return Resource(name, lambda: roles.pop(name), {"Arn": role.arn})

    def _policy(self, name: str, p: Json, old: Resource | None) -> Resource:
        roles = [self._iam.roles[each] for each in p["Roles"]]
        for role in roles:
            _attach(role, {name: p["PolicyDocument"]})
        return Resource(name, lambda: [role.policies.pop(name) for role in roles])

    def _function(self, name: str, p: Json, old: Resource | None) -> Resource:
        if p["Runtime"] != "python3.13" or p.get("Architectures", ["x86_64"]) != ["x86_64"]:
            raise AwsError("NotImplemented", "the sandbox runs python3.13 on x86_64 only")
        code = self._unpack(p["Code"]["S3Bucket"], p["Code"]["S3Key"])
        variables = p.get("Environment", {}).get("Variables", {})
        role, timeout, memory = self._iam.by_arn(p["Role"]), p.get("Timeout", 3), p.get("MemorySize", 128)
        function = Function(name, code, p["Handler"], role, variables, timeout, memory, network=p.get("VpcConfig"))
        self._functions.put(function)
        return Resource(name, lambda: self._functions.cool(self._functions.functions.pop(name)), {"Arn": function.arn})

    def _unpack(self, bucket: str, key: str) -> Path:
        s3 = self._client("s3")
        code = self._folder / str(s3.head_object(Bucket=bucket, Key=key)["ETag"]).strip('"')
        if not code.exists():
            archive = zipfile.ZipFile(io.BytesIO(s3.get_object(Bucket=bucket, Key=key)["Body"].read()))
            # Lambda runs as another user. It would take such a zip, and then fail at each invocation.
            for entry in archive.infolist():
                if not (entry.external_attr >> 16) & stat.S_IROTH:
                    raise AwsError("PermissionDenied", f"Lambda cannot read {entry.filename}: only its owner may")
            archive.extractall(code)
        return code

    def _invoke_config(self, name: str, p: Json, old: Resource | None) -> Resource:
        function = self._functions.get(p["FunctionName"])
        function.retries, function.max_event_age = p["MaximumRetryAttempts"], p["MaximumEventAgeInSeconds"]
        return Resource(name)

    def _permission(self, name: str, p: Json, old: Resource | None) -> Resource:
        sources = self._functions.get(p["FunctionName"]).sources
        sources.add(p["SourceArn"])
        return Resource(name, lambda: sources.discard(p["SourceArn"]))

    def _log_group(self, name: str, p: Json, old: Resource | None) -> Resource:
        logs = self._client("logs")
        if not old:
            logs.create_log_group(logGroupName=name)
        attributes = {"Arn": arn("logs", f"log-group:{name}:*")}
        return Resource(name, lambda: logs.delete_log_group(logGroupName=name), attributes)

    def _table(self, name: str, p: Json, old: Resource | None) -> Resource:
        dynamodb = self._client("dynamodb")
        dynamodb.create_table(
            TableName=name, **{key: p[key] for key in ("KeySchema", "AttributeDefinitions", "BillingMode")}
        )
        return Resource(name, lambda: dynamodb.delete_table(TableName=name), {"Arn": arn("dynamodb", f"table/{name}")})

    def _alarm(self, name: str, p: Json, old: Resource | None) -> Resource:
        """Stored, and never evaluated."""
        cloudwatch = self._client("cloudwatch")
        cloudwatch.put_metric_alarm(AlarmName=name, **p)
        return Resource(
            name, lambda: cloudwatch.delete_alarms(AlarmNames=[name]), {"Arn": arn("cloudwatch", f"alarm:{name}")}
        )

    def _dashboard(self, name: str, p: Json, old: Resource | None) -> Resource:
        cloudwatch = self._client("cloudwatch")
        cloudwatch.put_dashboard(DashboardName=name, DashboardBody=p["DashboardBody"])
        return Resource(name, lambda: cloudwatch.delete_dashboards(DashboardNames=[name]))

    def _bucket(self, name: str, p: Json, old: Resource | None) -> Resource:
        self._client("s3").create_bucket(Bucket=(name := p["BucketName"]))
        return Resource(name, attributes={"Arn": f"arn:aws:s3:::{name}", "RegionalDomainName": f"{name}.localhost"})

    def _topic(self, name: str, p: Json, old: Resource | None) -> Resource:
        sns = self._client("sns")
        made = sns.create_topic(Name=name)["TopicArn"]
        return Resource(made, lambda: sns.delete_topic(TopicArn=made))

    def _subscription(self, name: str, p: Json, old: Resource | None) -> Resource:
        """Nothing is sent, and an address counts as confirmed at once."""
        sns = self._client("sns")
        made = sns.subscribe(**{key: p[key] for key in ("TopicArn", "Protocol", "Endpoint")})["SubscriptionArn"]
        return Resource(made, lambda: sns.unsubscribe(SubscriptionArn=made))

    def _parameter(self, name: str, p: Json, old: Resource | None) -> Resource:
        self._client("ssm").put_parameter(Name=p["Name"], Value=p["Value"], Type=p["Type"], Overwrite=True)
        return Resource(p["Name"], attributes={"Value": p["Value"]})

    def _custom(self, name: str, p: Json, old: Resource | None) -> Resource:
        def send(kind: str, physical_id: str | None) -> str:
            request_id = str(uuid.uuid4())
            event = {
                "RequestType": kind,
                "ResponseURL": f"http://127.0.0.1:{self._gateway.port}/reply/{request_id}",
                "StackId": name,
                "RequestId": request_id,
                "LogicalResourceId": name,
                "ResourceProperties": p,
            } | ({"PhysicalResourceId": physical_id} if physical_id else {})
            answer, failed = self._functions.invoke(p["ServiceToken"], json.dumps(event).encode())
            if not failed:  # It may have left the reply to another invocation.
                until(lambda: request_id in self._replies, f"the reply for {name}", int(p.get("ServiceTimeout", 3600)))
            reply = self._replies.pop(request_id, {"Reason": f"no reply; the function answered {answer.decode()}"})
            if reply.get("Status") != "SUCCESS":
                raise HalfMade(f"{name}: {reply['Reason']}", made(physical_id or reply.get("PhysicalResourceId", name)))
            return str(reply["PhysicalResourceId"])

        def made(physical_id: str) -> Resource:
            return Resource(physical_id, lambda: send("Delete", physical_id))

        return made(send("Update", old.physical_resource_id) if old else send("Create", None))

    def _receive_reply(self, path: list[str], body: bytes) -> tuple[bytes, dict[str, str]]:
        self._replies[path[0]] = json.loads(body)
        return b"", {}


def _attach(role: Role, policies: dict[str, Json]) -> None:
    documents = (json.dumps(each, ensure_ascii=False) for each in (role.policies | policies).values())
    if sum(len("".join(each.split())) for each in documents) > MAX_POLICY_CHARACTERS:
        raise AwsError("LimitExceeded", f"Maximum policy size of {MAX_POLICY_CHARACTERS} exceeded for {role.name}")
    role.policies |= policies
