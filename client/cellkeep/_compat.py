"""What Python 3.10 and systems other than Linux lack. The client alone is installed on those too."""

import os
import socket
import sys

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
else:
    from typing_extensions import Self, Unpack

__all__ = ["NO_SIGPIPE", "READ_NO_LINK", "Self", "Unpack", "add_note"]

# Python ignores SIGPIPE anyway, unless the program has asked for it.
NO_SIGPIPE: int = getattr(socket, "MSG_NOSIGNAL", 0)
# Windows cannot refuse a link as it opens, and would change line ends.
READ_NO_LINK: int = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


def add_note(failure: BaseException, note: str) -> None:
    """Python 3.10 prints no notes, so there the note joins the message."""
    if sys.version_info >= (3, 11):
        failure.add_note(note)
    else:
        failure.args = (f"{failure}\n{note}", *failure.args[1:])
