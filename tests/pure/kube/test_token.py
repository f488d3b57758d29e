"""The token for EKS. Signing one sends no request."""

import base64
from urllib.parse import urlsplit

import boto3
import pytest

from node_drainer.aws.clients import Aws
from node_drainer.kube.cluster import sign_token


@pytest.mark.parametrize(
    ("region", "host"),
    [("cn-north-1", "sts.cn-north-1.amazonaws.com.cn"), ("us-gov-west-1", "sts.us-gov-west-1.amazonaws.com")],
)
def test_the_token_names_the_partitions_own_sts(region, host):
    token = sign_token(Aws(boto3.Session("KEY", "SECRET", region_name=region))["sts"], "prod")
    assert urlsplit(base64.urlsafe_b64decode(token.partition(".")[2] + "===").decode()).netloc == host
