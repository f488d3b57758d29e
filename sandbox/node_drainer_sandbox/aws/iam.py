"""Roles, their dummy credentials, and the check of each call against the deployed policies."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..cluster.kube import Json

ACCOUNT = "123456789012"
REGION = "us-east-1"


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{'' if service == 'iam' else REGION}:{ACCOUNT}:{resource}"


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@cache
def _expression(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."))


def _matches(patterns: Any, value: str) -> bool:
    return any(_expression(each).fullmatch(value) for each in listed(patterns))


def _holds(condition: Json, tags: Mapping[str, str]) -> bool:
    results = []
    for operator, tests in condition.items():
        for key, wanted in tests.items():
            kind, _, tag = key.partition("/")
            if operator not in ("Null", "StringEquals") or kind not in ("aws:ResourceTag", "autoscaling:ResourceTag"):
                raise AwsError("NotImplemented", f"the sandbox cannot evaluate {operator} on {key} in a policy", 501)
            absent = "false" if tag in tags else "true"
            results.append((absent if operator == "Null" else tags.get(tag)) in listed(wanted))
    return all(results)


@dataclass
class Role:
    name: str
    policies: dict[str, Json] = field(default_factory=dict)
    key: str = field(default_factory=lambda: f"ASIASANDBOX{secrets.token_hex(5).upper()}")
    secret: str = field(default_factory=secrets.token_hex)

    @property
    def arn(self) -> str:
        return arn("iam", f"role/{self.name}")

    def allows(self, action: str, resource: str, tags: Mapping[str, str] | None = None) -> bool:
        """`tags` are the resource's."""
        effects = set()
        for statement in (each for policy in self.policies.values() for each in listed(policy["Statement"])):
            if unknown := set(statement) - {"Sid", "Effect", "Action", "Resource", "Condition"}:
                raise AwsError("NotImplemented", f"the sandbox cannot evaluate {unknown} in a policy", 501)
            named = _matches(statement["Action"], action) and _matches(statement["Resource"], resource)
            if named and _holds(statement.get("Condition", {}), tags or {}):
                effects.add(statement["Effect"])
        return effects == {"Allow"}


class Iam:
    def __init__(self) -> None:
        self.roles: dict[str, Role] = {}

    def by_key(self, key: str) -> Role | None:
        return next((role for role in list(self.roles.values()) if role.key == key), None)

    def by_arn(self, role_arn: str) -> Role:
        if role := self.roles.get(role_arn.rpartition("/")[2]):
            return role
        raise AwsError("InvalidParameterException", f"The role {role_arn} does not exist")
