"""kube-scheduler's extender messages. Keys are Go field names, and unused ones arrive as null."""

from typing import Any

import msgspec

from loadgate_cluster.api.decoding.pods import WirePod


class Message(msgspec.Struct, rename="pascal", gc=False):
    pass


class NodeList(msgspec.Struct):
    # Kept as bytes: only the name is read, and the rest is echoed untouched.
    items: list[msgspec.Raw] | None = None


class _Name(msgspec.Struct):
    name: str


class _Named(msgspec.Struct):
    metadata: _Name


_named = msgspec.json.Decoder(_Named)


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
            return [_named.decode(item).metadata.name for item in self.nodes.items or ()]
        except msgspec.DecodeError as error:
            raise ValueError(f"in Nodes.items: {error}") from None


class HostScore(Message):
    host: str
    score: int


class _Uid(msgspec.Struct):
    uid: str = ""


class _Victim(msgspec.Struct):
    metadata: _Uid


class _MetaVictim(msgspec.Struct, rename="upper"):
    uid: str


class _Victims(Message):
    pods: list[_Victim] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _MetaVictims(Message):
    pods: list[_MetaVictim] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class PreemptArgs(Message):
    pod: WirePod
    node_name_to_victims: dict[str, _Victims | None] | None = None
    node_name_to_meta_victims: dict[str, _MetaVictims | None] | None = None

    def candidates(self) -> dict[str, Any]:
        """Each node's victims in the meta form, which is the only one that an answer may use."""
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
