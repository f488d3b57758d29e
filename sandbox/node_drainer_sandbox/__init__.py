"""A real Kubernetes control plane and a simulated AWS on loopback, for the demo and the tests.

Importing this package replaces the process's AWS and CDK variables with dummies. It cannot wait for
the sandbox to start, since moto reads the user's profile as it is imported.
"""

import os

DUMMIES = {
    "AWS_ACCESS_KEY_ID": "SANDBOX",
    "AWS_SECRET_ACCESS_KEY": "SANDBOX",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}

for _name in [name for name in os.environ if name.startswith(("AWS_", "CDK_"))]:
    del os.environ[_name]
os.environ.update(DUMMIES)
