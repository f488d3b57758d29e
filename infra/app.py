"""The CDK app that `cdk deploy` runs."""

from node_drainer_cdk.stack import main

main()
