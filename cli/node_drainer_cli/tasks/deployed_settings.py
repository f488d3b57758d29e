"""`node-drainer settings`: what is deployed, in the form of a settings file."""

import json
import math

import yaml

from node_drainer import __version__
from node_drainer.model.wire import Json
from node_drainer.settings import Settings

from ..connection import Connection, stored_settings
from ..terminal.output import complain

OTHER_VERSION = (
    "The stack is of another version, so this may pin its defaults. CHANGELOG.md says which lines to remove or add."
)


def show(connection: Connection, as_json: bool) -> None:
    settings = from_function(connection.configuration)
    if as_json:
        print(json.dumps(settings, indent=2))
    else:
        print(yaml.safe_dump(settings, sort_keys=False, width=math.inf), end="")
    if stored_settings(connection.configuration).get("version") != __version__:
        complain(OTHER_VERSION)


def from_function(configuration: Json) -> Json:
    stored, network = stored_settings(configuration), configuration.get("VpcConfig", {})
    beside = {
        "cluster_name": stored.get("cluster_arn"),
        "vpc_id": network.get("VpcId"),
        "subnet_ids": sorted(network.get("SubnetIds", ())),
        "security_group_ids": sorted(network.get("SecurityGroupIds", ())),
        "alarm_topic_arn": stored.get("alarm_topic_arn"),
    }
    settings = {name: stored[name] for name in Settings.model_fields if name in stored}
    return settings | {name: value for name, value in beside.items() if value}
