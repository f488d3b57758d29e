"""The stack without a checkout: `cdk deploy --app 'python -m node_drainer_cdk'`."""

from .stack import main

main()
