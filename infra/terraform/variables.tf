variable "package" {
  description = "The folder that `node-drainer package --out` wrote."
  type        = string

  validation {
    condition     = fileexists("${var.package}/node-drainer.template.json") && fileexists("${var.package}/node-drainer.zip")
    error_message = "The folder has no package. Run `node-drainer package --settings FILE --out FOLDER` first."
  }
}

variable "bucket" {
  description = "The name of a bucket in the cluster's region, for the zip and the template."
  type        = string
}

variable "key_prefix" {
  description = "What both keys start with, such as artifacts/."
  type        = string
  default     = ""
}

variable "stack_name" {
  description = "By default NodeDrainer-<cluster>."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for the stack, which CloudFormation hands on to its resources."
  type        = map(string)
  default     = {}
}
