"""What `node-drainer package` writes, without deploying it."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from aws_cdk import App, Stack
from aws_cdk.aws_s3_assets import Asset
from aws_cdk.cloudformation_include import CfnInclude
from cfnlint.api import lint

from manual import ROOT
from node_drainer_cdk.stack import build
from node_drainer_cli.errors import Failure
from node_drainer_cli.tasks import package
from node_drainer_cli.terminal.output import Terminal

EXAMPLE = str(ROOT / "examples/prod.yaml")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return package.write(EXAMPLE, tmp_path_factory.mktemp("package") / "new/folder")


@pytest.fixture(scope="module")
def template(written):
    return json.loads(Path(written["template"]).read_text())


def test_it_is_the_constructs_stack_with_no_bootstrap(written, template):
    def kinds(made):
        return sorted(each["Type"] for each in made["Resources"].values())

    app = App(context={"aws:cdk:disable-asset-staging": True})
    build(app, {"settings": EXAMPLE})
    assert kinds(template) == kinds(app.synth().stacks[0].template)
    assert list(template["Parameters"]) == ["CodeBucket", "CodeKey"]
    assert "cdk-" not in json.dumps(template)
    assert "us-east-1" in json.dumps(template["Rules"])
    assert [str(each) for each in lint(json.dumps(template)) if each.rule.id != "W3005"] == []
    assert written["fits_inline"]


def test_another_process_with_another_umask_and_time_zone_writes_the_same_bytes(written, tmp_path):
    command = [Path(sys.executable).with_name("node-drainer"), "package", "--settings", EXAMPLE, "--out", "."]
    subprocess.run(command, cwd=tmp_path, umask=0o077, env=os.environ | {"TZ": "Asia/Tokyo"}, check=True)
    first = {each.name: each.read_bytes() for each in Path(written["zip"]).parent.iterdir()}
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == first
    entries = zipfile.ZipFile(io.BytesIO(first[package.CODE])).infolist()
    assert {(each.external_attr >> 16 & 0o777, each.date_time[0]) for each in entries} == {(0o644, 1980)}


def test_a_template_that_is_too_large_to_send_inline_is_pointed_out(tmp_path, capsys):
    (file := tmp_path / "many.yaml").write_text(f"cluster_name: prod\nauto_scaling_groups: {list(range(30))}")
    Terminal().print(package.view(package.write(str(file), tmp_path)))
    assert "must go through S3" in capsys.readouterr().out


def test_an_out_that_is_a_file_is_left_alone(tmp_path):
    (file := tmp_path / "notes").write_text("mine")
    with pytest.raises(Failure, match=r"Cannot write .*notes"):
        package.write(EXAMPLE, file)
    assert file.read_text() == "mine"


def test_another_cdk_app_can_include_it(written, template):
    stack = Stack(app := App(), "Theirs")
    code = Asset(stack, "DrainerCode", path=written["zip"])
    parameters = {"CodeBucket": code.s3_bucket_name, "CodeKey": code.s3_object_key}
    CfnInclude(stack, "Drainer", template_file=written["template"], parameters=parameters)
    included = app.synth().stacks[0].template
    functions = [each for each in included["Resources"].values() if each["Type"] == "AWS::Lambda::Function"]
    assert {each["Properties"]["Code"]["S3Key"] for each in functions} == {f"{code.asset_hash}.zip"}
    assert included["Outputs"] == template["Outputs"]
    assert template["Rules"].items() <= included["Rules"].items()
