"""Decides which addresses tasks may reach."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from picspider.config.parsers import Network
from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.failures import ProxyNotSet

# IANA's special-purpose ranges, spelled out because `is_global` changes between Python releases.
_NOT_PUBLIC = [
    ip_network(cidr)
    for cidr in (
        "0.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",  # this host and this link
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "100.64.0.0/10",  # private and shared
        "192.0.0.0/24",
        "192.88.99.0/24",
        "198.18.0.0/15",
        "2001::/23",  # protocols, benchmarks
        "192.0.2.0/24",
        "198.51.100.0/24",
        "203.0.113.0/24",  # documentation
        "2001:db8::/32",
        "3fff::/20",  # documentation
        "224.0.0.0/4",
        "240.0.0.0/4",  # multicast and reserved
        "::/3",
        "4000::/2",
        "8000::/1",  # all of IPv6 but global unicast
    )
]
_NAT64 = ip_network("64:ff9b::/96")


class AddressGuard:
    """Refuses addresses that are neither public nor allowed."""

    def __init__(self, allowed: Iterable[Network]) -> None:
        self._allowed = tuple(allowed)
        self.permits = lru_cache(maxsize=4096)(self._permits)

    def check(self, address: str, *, name: str = "") -> None:
        """Raise TaskError for an address that is not permitted. `name` is what led to it."""
        if not self.permits(address):
            raise self.refusal(address, name=name)

    def check_without_lookup(self, hostname: str) -> None:
        """Refuse a host that is plainly forbidden, without looking up its name."""
        if f".{hostname.rstrip('.')}".endswith(".localhost"):
            self.check("127.0.0.1", name=hostname)
        elif ":" in hostname or hostname.replace(".", "").isdigit():
            self.check(hostname)

    @staticmethod
    def refusal(address: str, *, name: str = "") -> TaskError:
        """Return the error for a refused address, which says how to allow it."""
        network = ip_network(_destination(ip_address(address.partition("%")[0])))
        return TaskError(
            Reason.ADDRESS_REFUSED,
            f"{f'{name} is at {address}, which' if name else address} is not a public address. "
            f"To allow it, start picspider with `--allow-network {network}`, "
            f"or scrapy with `-s PICSPIDER_ALLOW_NETWORKS={network}`.",
        )

    def _permits(self, text: str) -> bool:
        address = _destination(ip_address(text))
        return any(address in network for network in self._allowed) or not any(
            address in network for network in _NOT_PUBLIC
        )


class AllowedOnlyGuard(AddressGuard):
    """Refuses public addresses too. It is for requests that should have had a proxy."""

    @staticmethod
    def refusal(address: str, *, name: str = "") -> TaskError:
        return ProxyNotSet(name or address)

    def _permits(self, text: str) -> bool:
        address = _destination(ip_address(text))
        return any(address in network for network in self._allowed)


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return where packets to an address end up, since some IPv6 forms wrap an IPv4 address."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
