"""Which groups have our hooks. It saves a call for each group in each sweep, and finds one that lost its tag."""

import hashlib
import json
from dataclasses import dataclass, field

from ..aws.coverage import Described
from ..aws.document_store import DocumentStore
from ..aws.table import Table
from ..model.document import Document
from ..settings import Installation, Settings

KEY = "ledger"


@dataclass
class Ledger(Document):
    # The digest of the settings that CloudFormation last deployed. Empty once it has taken the hooks away.
    settings: str = ""
    # That of the last deployment that succeeded. CloudFormation returns to it only to roll back.
    succeeded: str = ""
    # By name: the ARN, which changes when a group is made again. It is empty until the hooks are in place.
    groups: dict[str, str] = field(default_factory=dict)
    # By group, what the keeper could not do.
    problems: dict[str, str] = field(default_factory=dict)
    # Only one keeper works at a time.
    locked_until: float = 0

    def unhooked(self, ours: Described) -> list[str]:
        return [name for name, group in ours.items() if self.groups.get(name) != group["AutoScalingGroupARN"]]

    def departed(self, ours: Described) -> list[str]:
        return [name for name in self.groups if name not in ours]


def documents(table: Table) -> DocumentStore[Ledger]:
    return DocumentStore(table, "hooks", Ledger)


def digest(installation: Installation) -> str:
    chosen = installation.model_dump(mode="json", include=set(Settings.model_fields))
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
