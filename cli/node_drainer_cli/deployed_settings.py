"""`node-drainer settings`: what is deployed, in the form of a settings file."""

import json
import math

import yaml

from node_drainer.model.wire import Json
from node_drainer.settings import NEWER_VARIABLE, Installation, Settings

from .connection import Connection
from .terminal import complain

NO_TOPIC = "Version 0.1.0 does not record its alarm topic. If it has one, add alarm_topic_arn before you deploy."


def show(connection: Connection, as_json: bool) -> None:
    configuration = connection.aws["lambda"].get_function_configuration(FunctionName=connection.function_name)
    settings = from_function(configuration)
    if as_json:
        print(json.dumps(settings, indent=2))
    else:
        print(yaml.safe_dump(settings, sort_keys=False, width=math.inf), end="")
    if connection.installation.version == "0.1.0":
        complain(NO_TOPIC)


def from_function(configuration: Json) -> Json:
    variables = configuration.get("Environment", {}).get("Variables", {})
    installation = Installation.from_environment(variables)
    settings = {name: value for name, value in installation.written().items() if name in Settings.model_fields}
    settings["cluster_name"] = json.loads(variables.get(NEWER_VARIABLE, "{}")).get(
        "cluster_arn", installation.cluster_name
    )
    network = configuration.get("VpcConfig", {})
    beside = {
        "vpc_id": network.get("VpcId"),
        "subnet_ids": sorted(network.get("SubnetIds", ())),
        "security_group_ids": sorted(network.get("SecurityGroupIds", ())),
        "alarm_topic_arn": installation.alarm_topic_arn,
    }
    return settings | {name: value for name, value in beside.items() if value}
