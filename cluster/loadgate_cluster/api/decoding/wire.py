"""What the decoders share."""

from datetime import datetime

import msgspec

from loadgate_policies.model.quantities import parse_quantity

Quantities = dict[str, str | float] | None


class Wire(msgspec.Struct, rename="camel", gc=False, frozen=True):
    """Go sends null for what is unset, so every collection is optional."""


class Metadata(Wire, frozen=True):
    name: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    annotations: dict[str, str] | None = None


def seconds_of(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def amount_of(quantities: Quantities, resource: str) -> float | None:
    if not quantities or resource not in quantities:
        return None
    return max(0.0, parse_quantity(str(quantities[resource])))
