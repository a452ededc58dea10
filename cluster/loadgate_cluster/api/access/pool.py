"""The connections to the API server. The library's own differ from kubectl's in proxies and in what they trust."""

import ipaddress
import os
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from kubernetes.client.rest import should_bypass_proxies
from urllib3.contrib.socks import SOCKSProxyManager

from loadgate_cluster.api.access.kubeconfig import Access
from loadgate_policies.errors import Failure

_CONNECTIONS = 16


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def proxy_for(access: Access) -> str | None:
    """The kubeconfig's counts always. The environment's does not for loopback, or for a host in NO_PROXY."""
    server = access.configuration.host
    if access.proxy_url:
        return access.proxy_url
    proxy = _variable(f"{urlsplit(server).scheme}_proxy")
    if not proxy or is_loopback(server) or should_bypass_proxies(server, _variable("no_proxy")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name) or ""


def open_pool(access: Access) -> urllib3.PoolManager:
    configuration = access.configuration
    options: dict[str, Any] = {"maxsize": _CONNECTIONS}
    if configuration.host.startswith("https:"):
        context = _context(access)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        options["server_hostname"] = configuration.tls_server_name
    if (proxy := proxy_for(access)) is None:
        return urllib3.PoolManager(**options)
    try:
        return _through(proxy, options)
    except (ValueError, urllib3.exceptions.HTTPError):
        # Its text may hold a password.
        raise Failure(
            "the proxy's URL is not http, https or socks5 with a host; check proxy-url and HTTPS_PROXY"
        ) from None


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    parts = urlsplit(proxy)
    address = parts.netloc.rpartition("@")[2]
    user, password = (None if text is None else unquote(text) for text in (parts.username, parts.password))
    if parts.scheme in ("socks5", "socks5h"):
        # As in Go, the proxy resolves the server's name.
        return SOCKSProxyManager(f"socks5h://{address}", user, password, **options)
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password or ''}") if user else None
    return urllib3.ProxyManager(f"{parts.scheme}://{address}", proxy_headers=headers, **options)


def _context(access: Access) -> ssl.SSLContext:
    configuration = access.configuration
    try:
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    except OSError as error:
        raise Failure(f"cannot load the kubeconfig's certificates ({error}); check them with kubectl") from None
    # Python 3.13 is strict by default, and then refuses the certificates of older EKS and GKE clusters.
    context.verify_flags = (context.verify_flags & ~ssl.VERIFY_X509_STRICT) | ssl.VERIFY_X509_PARTIAL_CHAIN
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
