"""An answer that lacks its list is no proof that there is nothing."""

import boto3
import pytest
from botocore.stub import Stubber

from node_drainer.aws import groups
from node_drainer.aws.clients import AWS_ERRORS, Aws

FROM_AWS = {"ResponseMetadata": {"RequestId": "1"}}


def answering(service, operation, page):
    aws = Aws(boto3.Session("key", "secret", region_name="us-east-1"))
    stubber = Stubber(aws[service])
    stubber.add_response(operation, page | FROM_AWS)
    stubber.activate()
    return aws


def test_a_page_without_its_list_is_a_failed_call():
    aws = answering("dynamodb", "query", {})
    with pytest.raises(AWS_ERRORS, match="query got no usable answer: it has no Items"):
        list(aws.each("dynamodb", "query", "Items", TableName="table"))


def test_an_empty_list_is_an_answer():
    aws = answering("autoscaling", "describe_scaling_activities", {"Activities": []})
    assert list(groups.under_way(aws, "workers")) == []


def test_a_list_that_aws_leaves_out_when_it_is_empty_may_be_missing():
    aws = answering("autoscaling", "describe_warm_pool", {})
    found = aws.each("autoscaling", "describe_warm_pool", "Instances", optional=True, AutoScalingGroupName="workers")
    assert list(found) == []
