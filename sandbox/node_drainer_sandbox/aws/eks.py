"""EKS: the cluster's description, access entries, and the authenticator behind the API server's webhook."""

import base64
import hashlib
import hmac
import re
import time
from datetime import UTC, datetime
from urllib.parse import SplitResult, parse_qsl, quote, urlencode, urlsplit

from ..cluster.kube import Json
from .iam import AwsError, Iam, Role, arn

CLUSTER = "sandbox"
PARAMETERS = {"Action", "Version"} | {
    f"X-Amz-{name}"
    for name in ("Algorithm", "Credential", "Date", "Expires", "Security-Token", "Signature", "SignedHeaders")
}


class Eks:
    def __init__(self, iam: Iam) -> None:
        self._iam = iam
        self.exists = True
        # The one cluster answers to each of these.
        self.names = {CLUSTER}
        self.endpoint = self.ca_data = ""
        self.authentication_mode = "API_AND_CONFIG_MAP"
        self.public = True
        # Kubernetes groups by role ARN: access entries, and what a person put into aws-auth.
        self.entries: dict[str, list[str]] = {}
        self.aws_auth: dict[str, list[str]] = {}

    def describe_cluster(self, name: str) -> Json:
        if name not in self.names or not self.exists:
            raise AwsError("ResourceNotFoundException", f"No cluster found for name: {name}.", 404)
        cluster = {
            "name": name,
            "arn": arn("eks", f"cluster/{name}"),
            "status": "ACTIVE",
            "endpoint": self.endpoint,
            "certificateAuthority": {"data": self.ca_data},
            "accessConfig": {"authenticationMode": self.authentication_mode},
            "resourcesVpcConfig": {"endpointPublicAccess": self.public, "publicAccessCidrs": ["0.0.0.0/0"]},
        }
        return {"cluster": cluster}

    def put_entry(self, properties: Json) -> None:
        self.describe_cluster(properties["ClusterName"])
        if self.authentication_mode == "CONFIG_MAP":
            message = "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP]"
            raise AwsError("InvalidRequestException", message)
        groups = list(properties.get("KubernetesGroups", ()))
        for policy in properties.get("AccessPolicies", ()):
            if not policy["PolicyArn"].endswith("/AmazonEKSClusterAdminPolicy"):
                raise AwsError("NotImplemented", f"the sandbox does not model {policy['PolicyArn']}")
            groups.append("system:masters")
        self.entries[self._iam.by_arn(properties["PrincipalArn"]).arn] = groups

    def review(self, request: Json) -> Json:
        """Answer a TokenReview."""
        try:
            role = self.signer(request["spec"]["token"])
            groups = (self.aws_auth | (self.entries if self.authentication_mode != "CONFIG_MAP" else {}))[role.arn]
            status = {"authenticated": True, "user": {"username": role.arn, "groups": groups}}
        except (ValueError, KeyError):
            status = {"authenticated": False}
        return {"apiVersion": request["apiVersion"], "kind": "TokenReview", "status": status}

    def signer(self, token: str) -> Role:
        """The role that signed the token for this cluster, by the rules of the real authenticator and STS."""
        prefix, _, encoded = token.partition(".")
        url = urlsplit(base64.urlsafe_b64decode(encoded + "===").decode())
        pairs = parse_qsl(url.query)
        query = dict(pairs)
        signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
        role = self._iam.by_key(query["X-Amz-Credential"].partition("/")[0])
        well_formed = (
            prefix == "k8s-aws-v1"
            and "=" not in encoded
            and len(token) <= 4096
            and url.scheme == "https"
            and re.fullmatch(r"sts(\.[a-z0-9-]+)?\.amazonaws\.com", url.netloc)
            and len(pairs) == len(query)
            and set(query) <= PARAMETERS
            and query["Action"] == "GetCallerIdentity"
            and query["X-Amz-SignedHeaders"] == "host;x-k8s-aws-id"
            and 0 <= int(query["X-Amz-Expires"]) <= 900
            and time.time() - signed_at <= 900
        )
        if not well_formed or role is None:
            raise ValueError("malformed or expired token")
        signature = query.pop("X-Amz-Signature")
        if signature not in (_signature(role, url, query, name) for name in list(self.names)):
            raise ValueError("wrong signature")
        return role


def _signature(role: Role, url: SplitResult, query: dict[str, str], cluster: str) -> str:
    scope = query["X-Amz-Credential"].partition("/")[2]
    canonical = [
        "GET",
        url.path,
        urlencode(sorted(query.items()), quote_via=quote),
        f"host:{url.netloc}\nx-k8s-aws-id:{cluster}\n",
        query["X-Amz-SignedHeaders"],
        hashlib.sha256(b"").hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    expected = f"AWS4{role.secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"):
        expected = hmac.digest(expected, part.encode(), "sha256")
    return expected.hex()
