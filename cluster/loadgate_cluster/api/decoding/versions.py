"""Versions of Kubernetes, as image tags and the API server give them."""

import re


def is_newer(version: str, other: str) -> bool:
    """Of two versions of Kubernetes, such as v1.34.3-eks-1, by the minor. False if one is no version."""
    ours, theirs = (re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text) for text in (version, other))
    return bool(ours and theirs and (int(ours[1]), int(ours[2])) > (int(theirs[1]), int(theirs[2])))
