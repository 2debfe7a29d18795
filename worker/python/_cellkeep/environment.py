"""The variables that the supervisor gives a worker: those that lead to the proxy, and the session's `env`.

A snapshot holds only the code's changes to them.
"""

import os
import sys
import time

from _cellkeep import clean_builtins

clean_builtins.protect(globals())

# What a save takes each variable to have been at the start.
initial: dict[bytes, bytes] = {}


def _put(variables: dict[bytes, bytes]) -> None:
    environment = vars(os.environ)["_data"]
    for name, value in variables.items():
        os.putenv(name, value)
        environment[name] = value


def set_own(given: dict[str, str | bytes]) -> None:
    variables = {os.fsencode(name): os.fsencode(value) for name, value in given.items()}
    _put(variables)
    initial.update(variables)
    if b"TZ" in variables:
        time.tzset()


def set_network(variables: dict[bytes, bytes], placeholders: dict[bytes, bytes]) -> None:
    """A placeholder counts as a change, so that a session keeps the same one for life."""
    _put(variables | placeholders)
    initial.update(variables | dict.fromkeys(placeholders, b""))
    if b"SSL_CERT_FILE" in variables:
        _update_aiohttp(variables[b"SSL_CERT_FILE"])


def _update_aiohttp(certificates: bytes) -> None:
    """It reads SSL_CERT_FILE as it is imported, which for a preload is before there is one."""
    context = getattr(sys.modules.get("aiohttp.connector"), "_SSL_CONTEXT_VERIFIED", None)
    if context is not None:
        context.load_verify_locations(certificates)


def is_dead_placeholder(name: bytes, value: bytes) -> bool:
    """Whether a saved variable stands for a secret that this host does not offer."""
    return name not in initial and value.startswith(b"cellkeep-secret-" + name + b"-")
