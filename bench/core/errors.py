"""The errors that a user may see. Each message names the cause and, where there is one, the fix."""

from typing import Literal


class BenchError(Exception):
    """Bad usage, input or set-up. It ends a command with its message and exit status 2."""


class SharedFileError(BenchError):
    """Arms of two checkouts loaded one file, so their run compares nothing and can't be resumed."""

    def __init__(self, arms: str, path: str) -> None:
        super().__init__(
            f"{arms} name different checkouts, but both loaded {path}, so they don't each run "
            "their own code. Check PYTHONPATH and editable installs. Give each arm its own copy "
            "of that file, and an interpreter= or a relative PYTHONPATH that finds it."
        )
        self.path = path


class CaseError(BenchError):
    """One request could not be answered. A run records it and goes on."""

    validity: Literal["refused", "invalid"] | None = None
    """How it counts against a generator's share of valid outputs. An outage does not count."""


class InvalidOutputError(CaseError):
    """The model replied, but with no answer: it refused, was cut off, or broke the schema."""

    validity = "invalid"


class WorkerEndedError(CaseError):
    """The process that held the arm has died."""


class RateLimitedError(CaseError):
    """A server answered 429. Clients slow down on that status alone, so it is passed on."""

    def __init__(self, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class RequestRefusedError(CaseError):
    """The request itself is at fault, such as a prompt that is longer than the model takes."""


class SchemaRefusedError(RequestRefusedError):
    """An engine can't compile a schema or a grammar."""

    validity = "refused"
