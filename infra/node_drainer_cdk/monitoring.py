"""Alarms and the dashboard. An alarm's description says what to do, since it is what the person who is paged reads."""

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from constructs import Construct

from node_drainer.aws.telemetry import NAMESPACE
from node_drainer.settings import Settings

from .permissions import waive

PERIOD_MINUTES = 5


def metric(installation: str, name: str, statistic: str) -> cloudwatch.Metric:
    return cloudwatch.Metric(
        namespace=NAMESPACE,
        metric_name=name,
        dimensions_map={"service": installation},
        statistic=statistic,
        period=Duration.minutes(PERIOD_MINUTES),
    )


def topic(scope: Construct, given: sns.ITopic | None, email: str) -> sns.ITopic:
    chosen = given
    if chosen is None:
        chosen = own = sns.Topic(scope, "Alarms")
        waive(own, "SNS3", "CloudWatch publishes over TLS. A policy of ours would replace the one that lets it.")
    if email:
        sns.Subscription(scope, "AlarmEmail", topic=chosen, protocol=sns.SubscriptionProtocol.EMAIL, endpoint=email)
    return chosen


def add_alarms(
    scope: Construct, function: lambda_.Function, installation: str, topic: sns.ITopic, settings: Settings
) -> list[cloudwatch.Alarm]:
    alarms = []

    def alarm(id: str, watched: cloudwatch.Metric, description: str, periods: int = 1, silence: bool = False) -> None:
        compare, missing = cloudwatch.ComparisonOperator, cloudwatch.TreatMissingData
        made = watched.create_alarm(
            scope,
            f"{id}Alarm",
            alarm_description=description,
            threshold=1,
            evaluation_periods=periods,
            comparison_operator=compare.LESS_THAN_THRESHOLD if silence else compare.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
            treat_missing_data=missing.BREACHING if silence else missing.NOT_BREACHING,
        )
        alarms.append(made)
        made.add_alarm_action(actions.SnsAction(topic))
        made.add_ok_action(actions.SnsAction(topic))

    alarm(
        "Blocked",
        metric(installation, "BlockedAtHalfTime", "Maximum"),
        "A drain has used half its time and is still held up. `node-drainer status` names the pod, the reason, and "
        "until when the instance is kept: by default up to 47 hours if that protects the pod. To end it, mend the "
        "cause, delete the pod, or run `node-drainer complete`.",
    )
    alarm(
        "TimedOut",
        metric(installation, "TimedOut", "Sum"),
        "A drain ran out of time, so pods did not leave cleanly. Run `node-drainer history` to see which, and "
        "`node-drainer plan` before more nodes go.",
    )
    alarm(
        "Errors",
        function.metric_errors(period=Duration.minutes(PERIOD_MINUTES)),
        "The drainer's function failed. The sweep resumes its drains. Run `node-drainer check`, and read the "
        "function's logs for the cause.",
    )
    alarm(
        "RolloutStopped",
        metric(installation, "RolloutStopped", "Sum"),
        "A group is paused and needs a person, or its refresh was cancelled. This lasts as long as the pause. "
        "`node-drainer status` names the group, the reason, and until when its nodes keep their pods. So does the "
        "dashboard, under Paused groups. If neither shows a rollout, `node-drainer history` has the reason.",
    )
    if settings.recovery_timeout:
        alarm(
            "NotRecovered",
            metric(installation, "NotRecovered", "Sum"),
            "A workload did not come back after its node was drained. Run `node-drainer history` to see which "
            "and why, and stop any rollout until it is ready again.",
        )
    if settings.launch_gate:
        alarm(
            "Rejected",
            metric(installation, "Rejected", "Sum"),
            "A new node did not become fit, and was rejected. Run `node-drainer history` to see what it lacked, "
            "and stop any rollout of its image.",
        )
    if settings.enabled:
        # A control plane upgrade or a node that is still joining should wake nobody. CloudWatch's window
        # slides, so two periods would be filled by two sweeps in a row.
        alarm(
            "Broken",
            metric(installation, "SweepProblems", "Maximum"),
            "The drainer cannot reach the cluster, or its set-up is broken, so the next drain may fail. Run "
            "`node-drainer check`, which names the remedy.",
            periods=3,
        )
        alarm(
            "SweepStopped",
            metric(installation, "SweepProblems", "SampleCount"),
            "The sweep has not run for ten minutes, so nothing resumes drains or enforces deadlines. Run "
            "`node-drainer check`, and see whether the sweep's rule is disabled or the function is throttled.",
            periods=2,
            silence=True,
        )
    return alarms


def add_dashboard(
    scope: Construct,
    function: lambda_.Function,
    log_group: logs.LogGroup,
    installation: str,
    alarms: list[cloudwatch.Alarm],
    settings: Settings,
) -> None:
    def graph(title: str, *metrics: cloudwatch.IMetric) -> cloudwatch.IWidget:
        return cloudwatch.GraphWidget(title=title, left=list(metrics), width=6)

    def lines(title: str, *query: str) -> cloudwatch.IWidget:
        names, newest = [log_group.log_group_name], ["sort @timestamp desc", "limit 50"]
        return cloudwatch.LogQueryWidget(title=title, log_group_names=names, query_lines=[*query, *newest], width=24)

    def ours(name: str, statistic: str) -> cloudwatch.IMetric:
        return metric(installation, name, statistic).with_(label=f"{name} ({statistic})")

    trouble = [
        "BlockedAtHalfTime",
        "RolloutStopped",
        "SweepProblems",
        *(["Rejected", "UnhealthyNodes"] if settings.launch_gate else []),
    ]
    dashboard = cloudwatch.Dashboard(scope, "Dashboard")
    dashboard.add_widgets(cloudwatch.AlarmStatusWidget(title="Alarms", alarms=list(alarms), width=24))
    dashboard.add_widgets(
        graph("Drains", ours("DrainSeconds", "SampleCount"), ours("TimedOut", "Sum"), ours("NotRecovered", "Sum")),
        graph("Seconds to drain", ours("DrainSeconds", "Average"), ours("DrainSeconds", "Maximum")),
        graph("Trouble", *(ours(name, "Maximum") for name in trouble)),
        graph("Function", function.metric_invocations(), function.metric_errors(), function.metric_throttles()),
    )
    dashboard.add_widgets(
        lines("Blocked pods", "fields instance_id, pod, reason, detail", "filter message = 'Blocked'")
    )
    dashboard.add_widgets(lines("Paused groups", "fields group, detail", "filter message = 'Paused'"))
    dashboard.add_widgets(lines("Finished", "fields node, cause, outcome, seconds", "filter ispresent(outcome)"))
