"""Keeps this process from looking up or connecting to anything but its own servers on loopback."""

import contextlib
import socket
import sys
import weakref

ports = set()  # of servers in other processes, which the tests have started
strays = []  # what was stopped, since a framework may pass over the error

_LOOPBACK = "127.0.0.1"
_bound = weakref.WeakSet()


def _is_ours(address):
    for ours in _bound.copy():
        with contextlib.suppress(OSError):  # it has been closed
            if ours.getsockname()[1] == address[1] and address[0] == _LOOPBACK:
                return True
    return address[0] == _LOOPBACK and address[1] in ports


def _check(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        address = arguments[0]
        is_allowed = address in (None, _LOOPBACK, _LOOPBACK.encode())
    elif event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if event == "socket.bind" and isinstance(arguments[0], socket.socket):
            _bound.add(arguments[0])
        address = arguments[1]
        is_allowed = event == "socket.bind" or _is_ours(address)
    else:
        return
    if not is_allowed:
        strays.append(address)
        raise ConnectionRefusedError(f"{address} is not a server of these tests")


sys.addaudithook(_check)
