"""The errors that users catch."""


class JaxtrainError(Exception):
    """An error whose message is the whole story, so IPython shows it without our frames."""

    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class SubmitError(JaxtrainError):
    """The request was refused, and nothing was started."""


class JobFailed(JaxtrainError):
    """The job ran and failed, or its result cannot be had."""


class JobCancelled(JaxtrainError):
    """The job was stopped before it finished."""


class JobNotFound(JaxtrainError, LookupError):
    """No job has that name."""


class BackendError(JaxtrainError):
    """The backend could not be reached or refused a request. The job itself may be fine."""


class SetupError(Exception):
    """A rank's failure that is not the user's exception.

    The message follows "Rank N". If it is `fatal`, no retry would help.
    """

    def __init__(self, message: str, cause: str = "setup", fatal: bool = True) -> None:
        super().__init__(message)
        self.cause = cause
        self.fatal = fatal
