"""`node-drainer package`: the template and the zip, written to a folder."""

import shutil
from pathlib import Path

from rich.console import Group, RenderableType

from node_drainer.model.wire import Json
from node_drainer_cdk.context import gather

from ..errors import Exit, Failure
from ..terminal.layout import text

TEMPLATE = "node-drainer.template.json"
CODE = "node-drainer.zip"
# CloudFormation takes a larger template only from S3.
MAX_INLINE_BYTES = 51_200


def write(settings_file: str, folder: Path) -> Json:
    written = gather({"settings": settings_file})
    if not shutil.which("node"):
        raise Failure("Node.js is missing. Install version 22 or later: the CDK needs it to write the template.")
    try:
        from node_drainer_cdk.package import make
    except ModuleNotFoundError as error:
        raise Failure(f"{error.name} is missing. Install this package with its cdk extra.") from None
    package = make(written)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CODE).write_bytes(package.code)
        (folder / TEMPLATE).write_bytes(package.template)
    except OSError as error:
        raise Failure(f"Cannot write {error.filename or folder}: {error.strerror}. Check --out.", Exit.INPUT) from None
    return {
        "template": str(folder / TEMPLATE),
        "zip": str(folder / CODE),
        "key": package.key,
        "stack_name": package.stack_name,
        "fits_inline": len(package.template) <= MAX_INLINE_BYTES,
    }


def view(answer: Json) -> RenderableType:
    lines = [
        f"Wrote {answer['template']} and {answer['zip']}.",
        f"Upload the zip as {answer['key']}, and deploy the template as {answer['stack_name']}.",
    ]
    if not answer["fits_inline"]:
        lines.append(f"The template is larger than {MAX_INLINE_BYTES:,} bytes, so it must go through S3 too.")
    return Group(*map(text, lines))
