"""The NodeDrainer construct. Construct ids and hook names are public: changing one replaces a resource."""

import json
from collections.abc import Sequence
from itertools import product
from typing import Any

from aws_cdk import Annotations, Aws, CfnOutput, CustomResource, Duration, RemovalPolicy, Stack, Token
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_eks as eks
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from constructs import Construct

from node_drainer import __version__
from node_drainer.commands.events import LAUNCH, REFRESH, SPOT, TERMINATE
from node_drainer.groups import hooks
from node_drainer.kube import rbac
from node_drainer.settings import (
    ENVIRONMENT_VARIABLE,
    OUTPUT_DESCRIPTION,
    InvalidInput,
)

from . import bundle, monitoring, permissions, place
from .arguments import digest, to_settings
from .change_guard import ChangeGuard
from .updates import warn_about_updates

# The context key by which a package adds to the installation's name.
NAME_SUFFIX = "node-drainer:nameSuffix"


class NodeDrainer(Construct):
    """Drains the nodes of these groups before they are terminated. docs/settings.md describes the arguments."""

    function: lambda_.Function
    hook_name: str

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        cluster_name: str,
        auto_scaling_groups: str | Sequence[str | autoscaling.IAutoScalingGroup] | None = None,
        drain_timeout: Duration | None = None,
        on_timeout: str | None = None,
        skip_pods: str | None = None,
        cluster_access: str | None = None,
        enabled: bool | None = None,
        load_balancer_hold: Duration | None = None,
        keep_available: bool | str | None = None,
        launch_gate: bool | None = None,
        required_daemon_sets: str | Sequence[str] | None = None,
        launch_timeout: Duration | None = None,
        vpc: ec2.IVpc | None = None,
        vpc_subnets: ec2.SubnetSelection | None = None,
        security_groups: Sequence[ec2.ISecurityGroup] | None = None,
        alarm_topic: sns.ITopic | None = None,
        replacement_wait: Duration | None = None,
        recovery_timeout: Duration | None = None,
        evict_last: str | None = None,
        let_finish: str | None = None,
        group_tags: str | Sequence[str] | None = None,
        skip_groups: str | Sequence[str] | None = None,
        guard_rollouts: bool | None = None,
        max_draining: int | str | None = None,
        alarm_email: str | None = None,
        maintenance_lead: Duration | None = None,
        max_hold: Duration | None = None,
        pause_on_alarms: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__(scope, id)
        # The CDK would move a statement that it guesses to be large into a managed policy, whose limit is lower.
        self.node.set_context("@aws-cdk/aws-iam.arnSizeEstimate", 1)
        if vpc is None and (vpc_subnets or security_groups):
            raise InvalidInput("invalid settings: vpc_subnets and security_groups need vpc")
        self._settings = settings = to_settings(
            cluster_name,
            auto_scaling_groups,
            drain_timeout=drain_timeout,
            on_timeout=on_timeout,
            skip_pods=skip_pods,
            cluster_access=cluster_access,
            enabled=enabled,
            load_balancer_hold=load_balancer_hold,
            keep_available=keep_available,
            launch_gate=launch_gate,
            required_daemon_sets=required_daemon_sets,
            launch_timeout=launch_timeout,
            replacement_wait=replacement_wait,
            recovery_timeout=recovery_timeout,
            evict_last=evict_last,
            let_finish=let_finish,
            group_tags=group_tags,
            skip_groups=skip_groups,
            guard_rollouts=guard_rollouts,
            max_draining=max_draining,
            alarm_email=alarm_email,
            maintenance_lead=maintenance_lead,
            max_hold=max_hold,
            pause_on_alarms=pause_on_alarms,
        )
        pinned = place.pin(self, cluster_name, auto_scaling_groups, alarm_topic.topic_arn if alarm_topic else "")
        stack = Stack.of(self)
        stack_name = "" if Token.is_unresolved(stack.stack_name) else stack.stack_name
        self._name = f"node-drainer-{digest(f'{stack_name}/{self.node.path}')}"
        self._name += self.node.try_get_context(NAME_SUFFIX) or ""
        self.hook_name = settings.hook_name(self._name)
        if vpc and not security_groups:  # One for both functions, so that the cluster has one to let in.
            security_groups = [ec2.SecurityGroup(self, "SecurityGroup", vpc=vpc)]
            Annotations.of(self).add_warning_v2(
                "node-drainer:securityGroup",
                "Without security_groups the function gets a new one, which the cluster's private endpoint does "
                "not let in, so the deployment may fail. Give it the cluster's own: see docs/private-clusters.md.",
            )
        self._network: dict[str, Any] = {
            "vpc": vpc,
            "vpc_subnets": vpc_subnets,
            "security_groups": security_groups,
        }
        folder = bundle.bundle()
        # The CDK's own hash ignores file modes, so it could reuse an upload that Lambda cannot read.
        self._code = lambda_.Code.from_asset(str(folder), asset_hash=folder.name)
        if not bundle.compiler():
            Annotations.of(self).add_info(
                f"No Python {bundle.PYTHON} was found, so the function ships without bytecode and starts more "
                f"slowly. `uv python install {bundle.PYTHON}` provides one."
            )

        self._variables = settings.written() | {"name": self._name, "version": __version__}
        guard = ChangeGuard(self, "ChangeGuard", self._function, self._variables, settings)
        role, log_group = self._cluster_role("Function")
        permissions.grant_groups(role, settings)
        permissions.grant_alarms(role, settings)
        table = self._table()
        role.add_to_policy(permissions.allow(permissions.TABLE_ACTIONS, [table.table_arn]))
        bus = stack.format_arn(service="events", resource="event-bus", resource_name="default")
        role.add_to_policy(permissions.allow(["events:PutEvents"], [bus]))
        self._variables |= {"role_arn": role.role_arn, "table": table.table_name}
        keeper = self._hook_keeper(table, role) if settings.enabled and not settings.auto_scaling_groups else None
        topic = monitoring.topic(self, alarm_topic, settings.alarm_email)
        role.add_to_policy(
            permissions.allow(["sns:GetTopicAttributes", "sns:ListSubscriptionsByTopic"], [topic.topic_arn])
        )
        self._variables["alarm_topic_arn" if alarm_topic else "own_topic_arn"] = topic.topic_arn
        if keeper:
            self._variables["hook_keeper"] = keeper.function_name
        if pinned:
            arn = f"arn:{pinned.partition}:eks:{pinned.region}:{pinned.account}:cluster/{settings.cluster_name}"
            self._variables["cluster_arn"] = arn
        self.function = self._function(
            self,
            "Function",
            "handler",
            role,
            log_group,
            Duration.minutes(15),
            # Each drain wakes the next node in line, and Lambda would cut that chain off after 16.
            recursive_loop=lambda_.RecursiveLoop.ALLOW,
            **self._network,
        )
        self.function.configure_async_invoke(retry_attempts=0, max_event_age=Duration.minutes(2))
        # The sweep invokes the function. In the role's own policy, that right would make a cycle.
        invoke = permissions.allow(["lambda:InvokeFunction"], [self.function.function_arn])
        iam.Policy(self, "InvokeItself", roles=[role], statements=[invoke])
        alarms = monitoring.add_alarms(self, self.function, self._name, topic, settings)
        monitoring.add_dashboard(self, self.function, log_group, self._name, alarms, settings)
        CfnOutput(self, "FunctionName", value=self.function.function_name, description=OUTPUT_DESCRIPTION)

        if settings.cluster_access != "manual":
            entry = self._access_entry("Access", role, kubernetes_groups=[self._name])
            if settings.cluster_access == "automatic":
                self._installer().node.add_dependency(entry, self.function)
        marks = guard.marks(self, self.function)
        if settings.enabled:
            self._rules(marks)
            self._hooks(keeper)
        guard.surround(self)
        warn_about_updates(self, auto_scaling_groups, settings.auto_scaling_groups)

    def _table(self) -> dynamodb.Table:
        table = dynamodb.Table(
            self,
            "Records",
            partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            time_to_live_attribute="expires",
            removal_policy=RemovalPolicy.DESTROY,
        )
        permissions.waive(table, "DDB3", "Drains go on without the table, and the logs hold the history too.")
        return table

    def _cluster_role(self, id: str) -> tuple[iam.Role, logs.LogGroup]:
        role, log_group = permissions.role(self, id)
        permissions.grant_cluster(role, self._settings.cluster_name, in_vpc=self._network["vpc"] is not None)
        return role, log_group

    def _function(
        self,
        scope: Construct,
        id: str,
        module: str,
        role: iam.Role,
        log_group: logs.LogGroup,
        timeout: Duration,
        **more: Any,
    ) -> lambda_.Function:
        function = lambda_.Function(
            scope,
            id,
            runtime=lambda_.Runtime.PYTHON_3_13,
            architecture=lambda_.Architecture.X86_64,
            code=self._code,
            handler=f"node_drainer.{module}.handler",
            role=role,
            log_group=log_group,
            timeout=timeout,
            # A drain needs a third of this. Lambda hands out CPU in proportion to memory.
            memory_size=512,
            environment={ENVIRONMENT_VARIABLE: Stack.of(self).to_json_string(dict(self._variables))},
            **more,
        )
        reason = "The bundle is built and tested for this version, which Lambda supports until June 2029."
        permissions.waive(function, "L1", reason)
        return function

    def _access_entry(self, id: str, role: iam.Role, **rights: Any) -> eks.CfnAccessEntry:
        return eks.CfnAccessEntry(
            self, id, cluster_name=self._settings.cluster_name, principal_arn=role.role_arn, **rights
        )

    def _installer(self) -> CustomResource:
        role, log_group = self._cluster_role("Installer")
        role.add_to_policy(permissions.allow(["lambda:InvokeFunction"], [self.function.function_arn]))
        installer = self._function(
            self, "Installer", "installer", role, log_group, Duration.minutes(5), **self._network
        )
        admin = eks.CfnAccessEntry.AccessPolicyProperty(
            policy_arn=f"arn:{Aws.PARTITION}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy",
            access_scope=eks.CfnAccessEntry.AccessScopeProperty(type="cluster"),
        )
        resource = CustomResource(
            self,
            "Rbac",
            resource_type="Custom::NodeDrainerRbac",
            service_token=installer.function_arn,
            service_timeout=Duration.minutes(10),
            properties={
                "ClusterName": self._settings.cluster_name,
                "FunctionName": self.function.function_name,
                # Only there to make CloudFormation call the installer when the rules change.
                "RulesDigest": digest(json.dumps(rbac.manifests(self._settings, "any", by_installer=True))),
            },
        )
        resource.node.add_dependency(self._access_entry("InstallerAccess", role, access_policies=[admin]))
        return resource

    def _hook_keeper(self, table: dynamodb.Table, drainer: iam.Role) -> lambda_.Function:
        """It never talks to the cluster, so it stays out of the VPC, and needs no endpoint there."""
        role, log_group = permissions.role(self, "HookKeeper")
        permissions.grant_hooks(role, self._settings)
        role.add_to_policy(permissions.allow(["dynamodb:GetItem", "dynamodb:PutItem"], [table.table_arn]))
        keeper = self._function(self, "HookKeeper", "hook_keeper", role, log_group, Duration.minutes(15))
        keeper.configure_async_invoke(retry_attempts=0, max_event_age=Duration.minutes(1))
        drainer.add_to_policy(permissions.allow(["lambda:InvokeFunction"], [keeper.function_arn]))
        return keeper

    def _rules(self, marks: CustomResource) -> None:
        """They are deleted before our marks are taken off, so that no sweep puts one back."""
        target = targets.LambdaFunction(self.function, max_event_age=Duration.minutes(2))
        gated = self._settings.launch_gate
        pattern = events.EventPattern(
            source=["aws.autoscaling"],
            detail_type=[TERMINATE, *([LAUNCH] if gated else [])],
            detail={
                "LifecycleHookName": [each["LifecycleHookName"] for each in hooks.wanted(self._settings, self._name)]
            },
        )
        events.Rule(self, "LifecycleRule", event_pattern=pattern, targets=[target])
        # A notice names no group, so the function hears of every Spot instance in the region.
        spot = events.EventPattern(source=["aws.ec2"], detail_type=[SPOT])
        events.Rule(self, "SpotRule", event_pattern=spot, targets=[target])
        if self._settings.guard_rollouts:
            refresh = events.EventPattern(source=["aws.autoscaling"], detail_type=[REFRESH])
            events.Rule(self, "RefreshRule", event_pattern=refresh, targets=[target])
        command = events.RuleTargetInput.from_object({"command": "sweep"})
        sweep = targets.LambdaFunction(self.function, event=command, max_event_age=Duration.minutes(2))
        events.Rule(self, "SweepRule", schedule=events.Schedule.rate(Duration.minutes(1)), targets=[sweep])
        for rule in (each for each in self.node.children if isinstance(each, events.Rule)):
            rule.node.add_dependency(marks)

    def _hooks(self, keeper: lambda_.Function | None) -> None:
        """Hooks hold instances, so they are created once all else works, and deleted first."""
        everything_else = list(self.node.children)
        if keeper:
            found = CustomResource(
                self,
                "FoundHooks",
                resource_type="Custom::NodeDrainerHooks",
                service_token=keeper.function_arn,
                service_timeout=Duration.minutes(20),
                # Only there to make CloudFormation call the keeper when a setting changes.
                properties={"Settings": Stack.of(self).to_json_string(self._settings.written())},
            )
            found.node.add_dependency(*everything_else)
        for group, spec in product(self._settings.auto_scaling_groups, hooks.wanted(self._settings, self._name)):
            prefix = "Hook" if spec["LifecycleHookName"] == self.hook_name else "LaunchHook"
            hook = autoscaling.CfnLifecycleHook(
                self,
                # By name and not by position: reordering the list must not replace a hook.
                prefix + digest(json.dumps(Stack.of(self).resolve(group))),
                auto_scaling_group_name=group,
                lifecycle_hook_name=spec["LifecycleHookName"],
                lifecycle_transition=spec["LifecycleTransition"],
                default_result=spec["DefaultResult"],
                heartbeat_timeout=spec["HeartbeatTimeout"],
            )
            hook.node.add_dependency(*everything_else)
