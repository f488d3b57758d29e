"""The Terraform module, with the real OpenTofu and AWS provider. Only `make terraform` runs it: they are large."""

import json
import re

import pytest

from installing import drain_a_node, inventory, rbac_names
from manual import ROOT
from node_drainer_cli.tasks import package
from node_drainer_sandbox import tools
from node_drainer_sandbox.processes import SandboxError

MODULE = ROOT / "infra/terraform"
CONFIGURATION = f"""
provider "aws" {{
  s3_use_path_style       = true
  skip_metadata_api_check = true
}}

module "node_drainer" {{
  source     = "{MODULE}"
  package    = "${{path.root}}/build"
  bucket     = "terraform"
  key_prefix = "artifacts/"
  tags       = {{ team = "platform" }}
}}

output "drainer" {{
  value = module.node_drainer
}}
"""


@pytest.fixture
def tofu(box, tmp_path, monkeypatch):
    prefix = tools.fetch_terraform(print)
    # The provider is filed under Terraform's registry, and OpenTofu looks under its own.
    mirror = tmp_path / "mirror"
    [provider] = prefix.glob("plugins/*/hashicorp/aws/*/*")
    link = mirror.joinpath("registry.opentofu.org", *provider.parts[-4:])
    link.parent.mkdir(parents=True)
    link.symlink_to(provider)
    # With a mirror and nothing else, it asks no registry.
    (tmp_path / "tofurc").write_text(f'provider_installation {{\n filesystem_mirror {{\n path = "{mirror}"\n }}\n}}\n')
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "tofurc"))
    (tmp_path / "main.tf").write_text(CONFIGURATION)

    def run(command, *arguments):
        return box.run(prefix / "bin/tofu", f"-chdir={tmp_path}", command, "-no-color", *arguments, seconds=300)

    return run


def test_apply_drain_plan_update_and_destroy(box, tofu, cli, tmp_path):
    def packaged(settings):
        (file := tmp_path / "prod.yaml").write_text(f"cluster_name: sandbox\nreplacement_wait: 0s\n{settings}")
        package.write(str(file), tmp_path / "build")

    def uploaded():
        return {each["Key"] for each in box.client("s3").list_objects_v2(Bucket="terraform").get("Contents", ())}

    group = box.add_group("workers", tags={"kubernetes.io/cluster/sandbox": "owned"})
    box.client("s3").create_bucket(Bucket="terraform")
    before = inventory(box), rbac_names(box)
    tofu("fmt", "-check", "-diff", MODULE)
    tofu("init")
    with pytest.raises(SandboxError, match="The folder has no package"):
        tofu("plan")

    packaged("")
    tofu("apply", "-auto-approve")
    outputs = json.loads(tofu("output", "-json", "drainer"))
    assert outputs["function_name"] == box.deployed(outputs["stack_name"]).function_name
    drain_a_node(box, "workers")
    assert "drained" in cli("history")[1]

    packaged("")
    assert "No changes" in tofu("plan", "-detailed-exitcode")

    first = uploaded()
    packaged("on_timeout: abandon")
    tofu("apply", "-auto-approve")
    assert [each.default for each in group.hooks.values()] == ["ABANDON"]
    assert (len(uploaded()), len(uploaded() - first)) == (2, 1)

    tofu("destroy", "-auto-approve")
    assert (inventory(box), rbac_names(box)) == before
    assert uploaded() == set()


def test_the_guides_refresh_is_valid(tofu, tmp_path):
    [refresh] = re.findall(r"(?s)```hcl\n(.*?)```", (ROOT / "docs/guides/roll-out.md").read_text())
    group = f'min_size = 1\nmax_size = 2\nlaunch_template {{\nname = "workers"\n}}\n{refresh}'
    (tmp_path / "main.tf").write_text(f'resource "aws_autoscaling_group" "workers" {{\n{group}}}\n')
    tofu("init")
    assert "The configuration is valid" in tofu("validate")
