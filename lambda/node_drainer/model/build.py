"""An image, and the version of the template that launches it."""

from typing import NamedTuple


class Build(NamedTuple):
    """What an instance was launched from. With a launch configuration, `version` is its name."""

    template: str
    version: str
    image: str

    def __str__(self) -> str:
        return f"image {self.image} (template version {self.version})"

    def shares_the_fault_of(self, suspect: "Build", good: "Build") -> bool:
        """Whether what fails on `suspect`, and works on `good`, would fail here too.

        A new version of the suspect's template may be the cure. Another template has only the image in common.
        """
        if self.template == suspect.template:
            return self == suspect
        return self.image == suspect.image != good.image

    def leads_back(self, origin: "Build", present: "Build") -> bool:
        """CloudFormation and Terraform revert with a new version of the template, which has the old image."""
        return self != present and (self == origin or self.image == origin.image != present.image)
