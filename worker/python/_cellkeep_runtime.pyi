"""The worker's C side, as worker/runtime/start.c offers it."""

from typing import Any

def folders() -> tuple[str, str, str]:
    """The workspace, the temporary folder and the folder of staged code."""

def extras() -> dict[str, Any]:
    """What the snapshot holds beside the namespace."""

def shown() -> list[dict[str, Any]]:
    """The figures that this run has shown so far."""

def host_call(name: str, args: list[Any], kwargs: dict[str, Any], /) -> dict[str, Any]:
    """Waits for the host's reply: {value} or {error}."""
