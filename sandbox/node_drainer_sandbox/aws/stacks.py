"""CloudFormation's engine, under moto's API.

moto's own skips types that it does not know, ignores dependencies when it updates or deletes, and
still reports success. This one does none of that.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from moto.cloudformation import models
from moto.cloudformation.exceptions import ValidationError
from moto.cloudformation.parsing import ResourceMap, clean_json
from moto.core.exceptions import ServiceException

from ..cluster.kube import Json
from .iam import AwsError, listed


@dataclass
class Resource:
    physical_resource_id: str
    delete: Callable[[], Any] = lambda: None
    attributes: dict[str, str] = field(default_factory=dict)
    cf_resource_type: str = ""
    logical_resource_id: str = ""
    properties: Json = field(default_factory=dict)

    def get_cfn_attribute(self, name: str) -> str:
        return self.attributes[name]


class HalfMade(AwsError):
    """A custom resource failed. Its function may have done part of the work, so a rollback calls it again."""

    def __init__(self, message: str, resource: Resource) -> None:
        super().__init__("CustomResourceFailed", message)
        self.resource = resource


class RolledBack(ValidationError):  # type: ignore[misc]
    """CloudFormation would tell this in the stack's events. Here the call itself fails."""


# Creates or updates a resource, given its type, a generated name, its properties and what there is now.
Provider = Callable[[str, str, Json, Resource | None], Resource]


def _order(resources: Json) -> list[str]:
    def needs(resource: Json) -> set[str]:
        names = re.findall(r'(?:"Ref": "|"Fn::GetAtt": \["|\$\{)(\w+)', json.dumps(resource))
        return {*names, *listed(resource.get("DependsOn", []))} & set(resources)

    return list(TopologicalSorter({name: needs(each) for name, each in resources.items()}).static_order())


def _refusals(template: Json, values: Any) -> Iterator[str]:
    """What CloudFormation checks before it touches a resource."""
    for name, parameter in template.get("Parameters", {}).items():
        if "AllowedPattern" in parameter and not re.fullmatch(parameter["AllowedPattern"], values[name]):
            yield f"Parameter {name} failed to satisfy constraint: {parameter.get('ConstraintDescription')}"
    for rule in template.get("Rules", {}).values():
        for assertion in rule["Assertions"]:
            if not _is_true(clean_json(assertion["Assert"], values)):
                yield assertion["AssertDescription"]


def _is_true(condition: Json) -> bool:
    match condition:
        case {"Fn::Equals": [left, right]}:
            return bool(left == right)
        case {"Fn::Contains": [choices, value]}:
            return value in choices
        case {"Fn::Not": [inner]}:
            return not _is_true(inner)
    raise ValidationError(message=f"the sandbox cannot evaluate {condition} in a rule")


def install(provider: Provider, journal: list[tuple[str, str]]) -> None:
    """Put the engine into moto. `journal` gets a (verb, resource type) for each step."""

    class Engine(ResourceMap):  # type: ignore[misc]
        input_parameters: Json
        _template: Json
        _resource_json_map: Json

        def __getitem__(self, name: str) -> Any:
            return self._parsed_resources.get(name)

        def validate_outputs(self) -> None:
            pass

        def create(self, template: Json) -> bool:
            self.update(template)
            return True

        def delete(self) -> None:
            try:
                self._apply({"Resources": {}})
            except AwsError as error:
                raise ValidationError(message=f"The stack could not be deleted: {error}") from error

        def update(self, template: Json, parameters: Json | None = None) -> None:
            before, inputs = getattr(self, "_applied", {"Resources": {}}), self.input_parameters
            # For "use the previous value", moto passes what an SSM parameter resolved to instead of its name.
            given = (parameters or {}).items()
            self.input_parameters = inputs | {k: v for k, v in given if v != self.resolved_parameters.get(k)}
            try:
                self._apply(template)
            except (AwsError, BotoCoreError, ClientError, CycleError) as error:
                self.input_parameters = inputs
                try:
                    self._apply(before)
                except AwsError as second:
                    raise ValidationError(message=f"{error}. The rollback failed too: {second}") from error
                raise RolledBack(message=f"The deployment was rolled back: {error}") from error

        def _put(self, name: str, kind: str, properties: Json) -> None:
            def keep(new: Resource) -> None:
                new.cf_resource_type, new.logical_resource_id, new.properties = kind, name, properties
                self._parsed_resources[name] = new

            old = self[name]
            try:
                keep(provider(kind, f"{self['AWS::StackName'][:25]}-{name[-38:]}", properties, old))
            except HalfMade as error:
                keep(error.resource)
                raise
            journal.append(("update" if old else "create", kind))

        def _apply(self, template: Json) -> None:
            obsolete = {name: self[name] for name in _order(self._resource_json_map) if self[name]}
            order = _order(template["Resources"])
            self._template = template
            self._resource_json_map = self._resource_json_map | template["Resources"]
            # moto would look for the last template's parameters in this one.
            self.resolved_parameters: Json = {}
            self.load()
            if refusal := next(_refusals(template, self), None):
                raise AwsError("ValidationError", refusal)
            for name in order:
                declared, old = template["Resources"][name], self[name]
                if "Condition" in declared and not self.lazy_condition_map[declared["Condition"]]:
                    continue
                properties = clean_json(declared.get("Properties", {}), self)
                if old is None or old.properties != properties:
                    self._put(name, declared["Type"], properties)
                if old and old.physical_resource_id == self[name].physical_resource_id:
                    del obsolete[name]
            for name, resource in reversed(obsolete.items()):
                if self._resource_json_map[name].get("DeletionPolicy") != "Retain":
                    resource.delete()
                    journal.append(("delete", resource.cf_resource_type))
                if self[name] is resource:
                    del self._parsed_resources[name]
            self._resource_json_map, self._applied = template["Resources"], template

    def apply(change_set: Any) -> None:
        stack = change_set.stack
        with _ending(stack):
            stack.resource_map.update(change_set.template_dict, change_set.parameters)
        stack.template_dict, stack.parameters = change_set.template_dict, change_set.parameters
        stack.output_map = stack._create_output_map()

    # moto ignores the stack that a change set belongs to, and has the wrong error for a missing one.
    # The cdk CLI gives all its change sets one name, and waits for the last to be gone.
    def named(backend: Any, name: str) -> list[str]:
        return [key for key, each in backend.change_sets.items() if name in (key, each.change_set_name)]

    def describe(backend: Any, change_set_name: str) -> Any:
        if not (found := named(backend, change_set_name)):
            raise ServiceException("ChangeSetNotFound", f"ChangeSet [{change_set_name}] does not exist")
        return backend.change_sets[found[-1]]

    def delete(backend: Any, change_set_name: str) -> None:
        for key in named(backend, change_set_name):
            del backend.change_sets[key]

    models.CloudFormationBackend.describe_change_set = describe
    models.CloudFormationBackend.delete_change_set = delete
    models.ResourceMap = Engine
    models.ChangeSet.apply = apply
    models.Stack.create_resources = _create_stack
    models.Stack.update = _update_stack


@contextmanager
def _ending(stack: Any) -> Iterator[None]:
    """After a failure, leave the stack as CloudFormation does. One that never was created can only be deleted."""
    before = stack.template or "{}", stack.template_dict
    is_new = stack.status in ("REVIEW_IN_PROGRESS", "CREATE_PENDING")
    try:
        yield
    except RolledBack:
        stack.template, stack.template_dict = before
        stack.status = "ROLLBACK_COMPLETE" if is_new else "UPDATE_ROLLBACK_COMPLETE"
        raise


def _create_stack(stack: Any, create: Any = models.Stack.create_resources) -> None:
    with _ending(stack):
        create(stack)


def _update_stack(stack: Any, *arguments: Any, update: Any = models.Stack.update, **options: Any) -> None:
    with _ending(stack):
        update(stack, *arguments, **options)
