"""An image, and the version of the template that launches it."""

from typing_extensions import TypedDict


class Build(TypedDict):
    """What an instance was launched from. With a launch configuration, `version` is its name."""

    template: str
    version: str
    image: str


def name_of(build: Build) -> str:
    return f"image {build['image']} (template version {build['version']})"
