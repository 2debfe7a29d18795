"""The parts of the worker that are written in Python. They are compiled in and never enter `__main__`."""


class Refusal(Exception):
    """Ends a request with one of the protocol's error codes. The session must be as it was."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class HostError(Exception):
    """A host function raised the exception that `type` names. Sessions have this class as a builtin."""

    type = "HostError"
