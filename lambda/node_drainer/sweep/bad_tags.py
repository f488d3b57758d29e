"""Saying once that a group has a tag which we ignore. The stack's value holds, so nobody is paged."""

import hashlib

from .. import group_settings
from ..aws.coverage import tags_of
from ..aws.document_store import DocumentStore
from ..model.document import Document
from ..model.result import Outcome, result
from ..outside import announce
from ..outside.clients import Clients
from .periodic import SweepState

# A tag that is still wrong by then is announced again.
REMEMBER_SECONDS = 30 * 24 * 3600


def announce_bad_tags(clients: Clients, sweep: SweepState) -> None:
    documents = DocumentStore(clients.table, "announced", Document)
    for name, group in sweep.groups.items():
        for problem in group_settings.of_tags(clients.installation, tags_of(group)).problems:
            message = f"Group {name}: {problem} The stack's value holds."
            key = hashlib.sha256(message.encode()).hexdigest()
            detail = {**result(Outcome.IGNORED, message), "group": name, "cause": "settings"}
            if documents.get(key) is None and announce.publish(clients, "Tag Ignored", detail):
                documents.put(key, Document(), clients.clock.now() + REMEMBER_SECONDS)
