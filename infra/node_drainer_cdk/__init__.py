"""The NodeDrainer construct, for use in any CDK app."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .construct import NodeDrainer
else:

    def __getattr__(name: str) -> object:
        # Importing aws_cdk starts Node.js, and the sandbox uses this package before it has fetched one.
        if name != "NodeDrainer":
            raise AttributeError(name)
        from .construct import NodeDrainer

        return NodeDrainer


__all__ = ["NodeDrainer"]
