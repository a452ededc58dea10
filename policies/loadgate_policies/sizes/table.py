"""The stored form of the learned sizes. The table is split into shards, since a ConfigMap holds only 1 MiB."""

import json
import zlib
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from loadgate_policies.model.pods import Workload
from loadgate_policies.model.quantities import RESOURCES
from loadgate_policies.model.readings import format_time
from loadgate_policies.sizes.learning import MAX_WORKLOADS, Learned, Table

SHARDS = 16
VERSION = 1
MAX_AMOUNT = 1e18
# This is twice what a full table puts in one shard. A shard with more was not written by loadgate.
MAX_IN_SHARD = 2 * MAX_WORKLOADS // SHARDS

_Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT)]
_Key = Annotated[str, Field(pattern="^[^/]+/[^/]+/.+$")]


class _Entry(BaseModel):
    cpu: _Amount | None = None
    memory: _Amount | None = None
    seen: AwareDatetime


class _Shard(BaseModel):
    version: Literal[1]
    workloads: dict[_Key, _Entry] = Field(max_length=MAX_IN_SHARD)


def split_table(table: Table) -> list[dict[Workload, Learned]]:
    shards: list[dict[Workload, Learned]] = [{} for _ in range(SHARDS)]
    for workload, entry in table.items():
        shards[zlib.crc32(str(workload).encode()) % SHARDS][workload] = entry
    return shards


def format_shard(shard: Table) -> str:
    """Return JSON with one workload on each line, so that it can be searched with grep."""
    lines = [
        f"{json.dumps(str(workload))}: {json.dumps({**entry.amounts, 'seen': format_time(entry.seen)})}"
        for workload, entry in sorted(shard.items())
    ]
    return f'{{"version": {VERSION}, "workloads": {{\n' + ",\n".join(lines) + "\n}}\n"


def parse_shard(text: str) -> dict[Workload, Learned] | None:
    """Return the shard's sizes, or None if it is damaged or has an unknown version."""
    try:
        shard = _Shard.model_validate_json(text)
    except ValidationError:
        return None
    return {
        Workload(*key.split("/", 2)): Learned(
            {resource: amount for resource in RESOURCES if (amount := getattr(entry, resource)) is not None},
            entry.seen.timestamp(),
        )
        for key, entry in shard.workloads.items()
    }
