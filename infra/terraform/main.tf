# Uploads what `node-drainer package` wrote, and makes a CloudFormation stack from it.

terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }
}

data "aws_partition" "current" {}

locals {
  template_file = "${var.package}/node-drainer.template.json"
  template      = jsondecode(file(local.template_file))
  stack_name    = coalesce(var.stack_name, local.template.Metadata.NodeDrainer.StackName)
}

# Both keys change with the content, which is what makes the stack update.
resource "aws_s3_object" "code" {
  bucket = var.bucket
  key    = "${var.key_prefix}${local.stack_name}/${basename(local.template.Parameters.CodeKey.Default)}"
  source = "${var.package}/node-drainer.zip"

  # An update that fails rolls back to the old zip, so that must stay until the stack is done.
  lifecycle {
    create_before_destroy = true
  }
}

# With many named groups, the template is too large to be sent inline.
resource "aws_s3_object" "template" {
  bucket = var.bucket
  key    = "${var.key_prefix}${local.stack_name}/${filesha256(local.template_file)}.json"
  source = local.template_file

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_cloudformation_stack" "drainer" {
  name         = local.stack_name
  template_url = "https://s3.${aws_s3_object.template.region}.${data.aws_partition.current.dns_suffix}/${var.bucket}/${aws_s3_object.template.key}"
  capabilities = ["CAPABILITY_IAM"]
  tags         = var.tags

  parameters = {
    CodeBucket = var.bucket
    CodeKey    = aws_s3_object.code.key
  }
}
