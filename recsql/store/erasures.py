"""Recognizes erased users by the salted hashes of their ids."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from recsql.store.engine.session import Session

# Time zones range from UTC-12 to UTC+14, in steps of 15 minutes.
MAX_UTC_OFFSET_HOURS = 14
MAX_ZONE_DIFFERENCE_HOURS = 26


class ErasureRecord(NamedTuple):
    salt: str
    id_hash: str
    # Microseconds since 1970, in UTC.
    erased_at: int
    # None for an erasure by an earlier release, which no spool has recorded.
    erasure_id: str | None


@dataclass(frozen=True)
class Erasures:
    records: frozenset[ErasureRecord]

    @classmethod
    def from_session(cls, session: Session) -> Erasures:
        query = "select salt, id_hash, epoch_us(erased_at), erasure_id from _store.erased_users"
        return cls(frozenset(ErasureRecord(*row) for row in session.run(query).values))

    @cached_property
    def _latest_times(self) -> dict[str, dict[str, int]]:
        """The timestamp of the latest erasure, by salt and id hash."""
        latest_times: dict[str, dict[str, int]] = {}
        for record in sorted(self.records, key=lambda record: record.erased_at):
            latest_times.setdefault(record.salt, {})[record.id_hash] = record.erased_at
        return latest_times

    def _find_erasure_times(self, user_id: str | None) -> list[int]:
        if user_id is None:
            return []
        timestamps_us = (
            times_by_hash.get(hashlib.sha256(f"{salt}{user_id}".encode()).hexdigest())
            for salt, times_by_hash in self._latest_times.items()
        )
        return [erased_at for erased_at in timestamps_us if erased_at is not None]

    def has_user(self, user_id: str | None) -> bool:
        return bool(self._find_erasure_times(user_id))

    def is_erased_since(self, user_id: str | None, timestamp_us: int) -> bool:
        """Return whether `user_id` was erased at or after `timestamp_us`."""
        return any(timestamp_us <= erased_at for erased_at in self._find_erasure_times(user_id))

    def get_ids(self) -> set[str]:
        return {record.erasure_id for record in self.records if record.erasure_id}

    def exclude_ids(self, erasure_ids: Collection[str]) -> Erasures:
        """Return the erasures that have an id which is not in `erasure_ids`."""
        remaining_ids = self.get_ids().difference(erasure_ids)
        records = (record for record in self.records if record.erasure_id in remaining_ids)
        return Erasures(frozenset(records))
