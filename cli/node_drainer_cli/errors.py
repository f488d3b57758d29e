"""Exit codes, and the failure that ends a command with one line."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    # The command ran, and the answer is no: a failed check, a blocker, a drain that was not clean.
    PROBLEM = 1
    # The input is wrong, as with a usage error.
    INPUT = 2
    # There is no answer: credentials, the stack, the function or the cluster are at fault.
    UNAVAILABLE = 3
    INTERRUPTED = 130


class Failure(Exception):
    def __init__(self, message: str, code: Exit = Exit.UNAVAILABLE) -> None:
        super().__init__(message)
        self.code = code
