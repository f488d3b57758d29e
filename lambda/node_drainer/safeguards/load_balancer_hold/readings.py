"""ELB's answers, shared between drains through the table. Its rate limit is 10 calls a second for the whole account."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ...aws.clients import AWS_ERRORS, is_denial
from ...aws.document_store import DocumentStore
from ...aws.partition import TableError
from ...model.document import Document
from ...outside.clients import Clients

# A failed call is ridden out on an answer that is at most this old.
STALE_SECONDS = 120
# One drain asks, and the others give it this long before one of them tries.
CLAIM_SECONDS = 10
KEEP_SECONDS = 24 * 3600


@dataclass
class Reading(Document):
    # 0.3.0 stored true as each value of the reading "groups of NAME", of which only the keys are used.
    answer: Mapping[str, str | bool] = field(default_factory=dict)
    at: float = 0
    claimed_at: float = 0


class Readings:
    def __init__(self, clients: Clients) -> None:
        self._clock = clients.clock
        self._documents = DocumentStore(clients.table, "targets", Reading)
        self._own: dict[str, Reading] = {}

    def get(self, key: str, ask: Callable[[], Mapping[str, str]], seconds: float) -> Mapping[str, str | bool] | None:
        """An answer that is about that old at most. None while another drain is getting the first one."""
        now = self._clock.now()
        reading = self._own.setdefault(key, Reading())
        if now < reading.at + seconds:
            return reading.answer
        is_ours = now >= reading.claimed_at + CLAIM_SECONDS
        with suppress(TableError):  # Without the table, each drain asks for itself.
            stored = self._documents.get(key) or Reading()
            if stored.at < reading.at:  # Our last answer did not get stored.
                stored.answer, stored.at = reading.answer, reading.at
            reading = self._own[key] = stored
            is_ours = now >= max(reading.at + seconds, reading.claimed_at + CLAIM_SECONDS)
            if is_ours:
                reading.claimed_at = now
                is_ours = self._documents.put(key, reading, now + KEEP_SECONDS)
        is_usable = now < reading.at + seconds + STALE_SECONDS
        if not is_ours:
            return reading.answer if is_usable else None
        reading.claimed_at = now
        try:
            reading.answer, reading.at = ask(), now
        except AWS_ERRORS as error:
            if is_denial(error) or not is_usable:
                raise
            return reading.answer
        with suppress(TableError):
            self._documents.put(key, reading, now + KEEP_SECONDS)
        return reading.answer
