# Settings for a production cluster. Copy this file, change the cluster and the topic, and keep it in git.
#
#   cdk deploy -c settings=prod.yaml
#
# docs/settings.md describes every setting.

# With the cluster's ARN in place of its name, a deployment to any other account or region is refused.
cluster_name: prod

# Who hears the alarms. Without a topic of yours, which must be in the cluster's region, the stack makes its own.
alarm_topic_arn: arn:aws:sns:us-east-1:123456789012:on-call
# alarm_email: on-call@example.com

# Every Auto Scaling group with the tag kubernetes.io/cluster/prod is covered, new ones too. To leave some alone:
# skip_groups: ["ci-*"]

# Jobs get this long to finish. A drain that is still blocked at half time sets off an alarm.
drain_timeout: 2h

# Every single replica is replaced before it is evicted, and not only those that have a budget.
# keep_available: true

# A new node goes into service only once it is Ready and runs these. List only DaemonSets that your cluster has.
# docs/safeguards.md has the startup taint that also keeps pods off it until then.
launch_gate: true
required_daemon_sets:
  - kube-system/aws-node
  - kube-system/kube-proxy

# How many nodes of a group evict at once, as a number or a share.
# max_draining: 10%

# No node starts to drain while one of these CloudWatch alarms of yours is in ALARM.
# pause_on_alarms: [checkout-errors]

# The longest that an instance is held, and billed, during a pause or for a budget. A group's tag can override it.
# max_hold: 47h

# Pods that go after all others, and pods that are left to finish their work.
# evict_last: app.kubernetes.io/name=fluent-bit
# let_finish: app=ci-runner

# If the cluster's endpoint is private, or open only to some addresses. Use the cluster's own security group.
# vpc_id: vpc-0123abcd
# subnet_ids: [subnet-0123abcd, subnet-4567abcd]
# security_group_ids: [sg-0123abcd]
