"""The construct as a plain template and a zip, for those who deploy without the CDK."""

import hashlib
import io
import json
import stat
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aws_cdk import App, Aws, CfnParameter, DefaultStackSynthesizer, Fn, Stack
from aws_cdk import aws_lambda as lambda_

from . import bundle
from .construct import NAME_SUFFIX
from .context import Context
from .stack import DESCRIPTION, add_drainer, stack_name


@dataclass(frozen=True)
class Package:
    template: bytes
    code: bytes
    # What to call the stack, and the zip in S3.
    stack_name: str
    key: str


def make(written: Mapping[str, Any]) -> Package:
    """The same settings give the same bytes."""
    name = stack_name(Context.model_validate(written).cluster_name)
    with tempfile.TemporaryDirectory() as scratch:
        app = App(outdir=scratch, analytics_reporting=False, context={"aws:cdk:disable-asset-staging": True})
        synthesizer = DefaultStackSynthesizer(generate_bootstrap_version_rule=False)
        stack = Stack(app, name, description=DESCRIPTION, synthesizer=synthesizer)
        # A template can be deployed twice. If both stacks had one name for their hooks and RBAC objects,
        # deleting or rolling back one would take those of the other.
        stack_uuid = Fn.select(2, Fn.split("/", Aws.STACK_ID))
        stack.node.set_context(NAME_SUFFIX, "-" + Fn.select(0, Fn.split("-", stack_uuid)))
        # Not the id that `cdk deploy` uses. Deployed over such a stack, this must replace it and not rename its parts.
        add_drainer(stack, "Packaged", written)
        code = zipped(bundle.bundle())
        digest = hashlib.sha256(code).hexdigest()[:16]
        key = f"{name}/{digest}.zip"
        _take_code_from_parameters(stack, key, digest)
        stack.add_metadata("NodeDrainer", {"StackName": name})
        template = app.synth().get_stack_artifact(stack.artifact_id).template
    return Package(json.dumps(template, indent=0, separators=(",", ":")).encode() + b"\n", code, name, key)


def _take_code_from_parameters(stack: Stack, default_key: str, digest: str) -> None:
    bucket = CfnParameter(stack, "CodeBucket", description="The bucket that holds the zip, in the stack's region")
    key = CfnParameter(
        stack,
        "CodeKey",
        description="The zip's key in that bucket",
        default=default_key,
        # CloudFormation fetches code only when its key changes. An old key would run old code with new settings.
        allowed_pattern=f".*{digest}.*",
        constraint_description=f"must contain {digest}, so upload this package's zip as {default_key}",
    )
    for each in stack.node.find_all():
        if isinstance(each, lambda_.CfnFunction):
            each.code = lambda_.CfnFunction.CodeProperty(s3_bucket=bucket.value_as_string, s3_key=key.value_as_string)


def zipped(folder: Path) -> bytes:
    data = io.BytesIO()
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    with zipfile.ZipFile(data, "w") as archive:
        for name in names:
            # An entry made by hand has a fixed time. Its mode counts only if it claims to come from Unix.
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
    return data.getvalue()
