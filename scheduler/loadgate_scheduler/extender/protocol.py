"""The messages of kube-scheduler's extender protocol. Keys are Go field names, and unused ones arrive as null."""

import re
from itertools import islice
from typing import Any

import msgspec

from loadgate_cluster.api.objects import AnyObject, decode_metadata
from loadgate_cluster.api.pods import WirePod

# What is decoded in full grows many times over in memory. Whole Nodes and victims are only skimmed.
_MAX_DECODED = 4 * 2**20
_MAX_OBJECTS = 200_000
_OBJECT_START = re.compile(rb'"metadata"\s*:')


class Message(msgspec.Struct, rename="pascal", gc=False):
    pass


class _Parts(Message):
    pod: msgspec.Raw = msgspec.Raw()
    node_names: msgspec.Raw = msgspec.Raw()
    node_name_to_meta_victims: msgspec.Raw = msgspec.Raw()


def oversize(body: bytes | bytearray) -> str | None:
    """Return why the request is too large to decode, or None if it is not."""
    if len(body) <= _MAX_DECODED:
        return None
    if max(map(len, msgspec.structs.astuple(msgspec.json.decode(body, type=_Parts)))) > _MAX_DECODED:
        return "the pod, the node names or the victims' ids are over the limit of 4 MiB"
    if next(islice(_OBJECT_START.finditer(body), _MAX_OBJECTS, None), None):
        return f"the request holds more than the limit of {_MAX_OBJECTS:,} objects"
    return None


class NodeList(msgspec.Struct):
    # The items stay as bytes, because only the name is read and the rest is sent back untouched.
    items: list[msgspec.Raw] | None = None


class Args(Message):
    pod: WirePod
    nodes: NodeList | None = None
    node_names: list[str] | None = None

    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        if self.nodes is None:
            raise ValueError("the request has neither NodeNames nor Nodes")
        try:
            names = [decode_metadata(item).name for item in self.nodes.items or ()]
        except msgspec.DecodeError as error:
            raise ValueError(f"in Nodes.items: {error}") from None
        if not all(names):
            raise ValueError("in Nodes.items: a node has no name")
        return names


class HostScore(Message):
    host: str
    score: int


class _MetaVictim(msgspec.Struct, rename="upper"):
    uid: str


class _Victims(Message):
    pods: list[AnyObject] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _MetaVictims(Message):
    pods: list[_MetaVictim] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class PreemptArgs(Message):
    pod: WirePod
    node_name_to_victims: dict[str, _Victims | None] | None = None
    node_name_to_meta_victims: dict[str, _MetaVictims | None] | None = None

    def candidates(self) -> dict[str, Any]:
        """Return each node's victims in the meta form, which is the only form that an answer may use."""
        if self.node_name_to_meta_victims is None and self.node_name_to_victims is None:
            raise ValueError("the request has neither NodeNameToMetaVictims nor NodeNameToVictims")
        found = {}
        for name, whole in (self.node_name_to_victims or {}).items():
            if whole:
                found[name] = _MetaVictims([_MetaVictim(v.metadata.uid) for v in whole.pods or ()], whole.violations)
        for name, meta in (self.node_name_to_meta_victims or {}).items():
            if meta:
                found[name] = _MetaVictims(meta.pods or [], meta.violations)
        return found
