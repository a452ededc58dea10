"""A certificate authority for loopback that lasts as long as one lab."""

from pathlib import Path
from typing import NamedTuple

import trustme


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._authority = folder, trustme.CA()
        self.cert, self.key = folder / "ca.crt", folder / "ca.key"
        self._authority.private_key_pem.write_to_path(self.key)
        self._authority.cert_pem.write_to_path(self.cert)

    def issue(self, name: str, *addresses: str) -> Pair:
        """Write a certificate that is valid for a client of this name, and for a server on 127.0.0.1 or `addresses`."""
        issued = self._authority.issue_cert("127.0.0.1", "localhost", *addresses, common_name=name)
        pair = Pair(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        issued.cert_chain_pems[0].write_to_path(pair.cert)
        issued.private_key_pem.write_to_path(pair.key)
        return pair
