"""Which addresses Ray really uses."""

import ipaddress
from contextlib import suppress


def addresses_of(process):
    """Both ends of every socket of a `psutil.Process` and its descendants, listening or not."""
    import psutil

    found = set()
    for one in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            ends = [end for socket in one.net_connections() for end in (socket.laddr, socket.raddr)]
            found |= {ipaddress.ip_address(end.ip) for end in ends if end}
    return {str(getattr(address, "ipv4_mapped", None) or address) for address in found}
