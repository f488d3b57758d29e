"""An image, and the version of the template that launches it."""

from typing_extensions import TypedDict


class Build(TypedDict):
    """What an instance was launched from. With a launch configuration, `version` is its name."""

    template: str
    version: str
    image: str


def name_of(build: Build) -> str:
    return f"image {build['image']} (template version {build['version']})"


def leads_back(newest: str, origin: str, present: str) -> bool:
    """By their names. CloudFormation and Terraform revert with a new version, which has the old image."""
    images = [name.partition(" (")[0] for name in (newest, origin, present)]
    return newest == origin or images[0] == images[1] != images[2]
