"""The exceptions and their exit codes."""

from __future__ import annotations

EXIT_FAULT = 1
EXIT_BUG = 4


class TrtdebugError(Exception):
    """A failure that the user can mend. `cause` is a key of the fault catalogue, where one fits."""

    exit_code = EXIT_BUG

    def __init__(self, message: str, fix: str = "", cause: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.cause = cause


class InputError(TrtdebugError):
    """Bad usage or an unreadable file."""

    exit_code = 2


class SetupError(TrtdebugError):
    """The environment or a build failed."""

    exit_code = 3


class Interrupted(TrtdebugError):
    """Ctrl-C, as a report records it."""

    exit_code = 130
