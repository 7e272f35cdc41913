"""The ways that a command ends without a traceback."""

_LONGEST_MESSAGE = 1500


class UserError(Exception):
    """Something the user can put right. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        # It may quote any amount of the user's input. Its start names the place, and its end what is allowed.
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE // 3]} … {message[-2 * _LONGEST_MESSAGE // 3 :]}"
        super().__init__(message)


class OutputClosed(KeyboardInterrupt):
    """Whoever read our output has gone. As an interrupt it passes through libraries that wrap errors."""


def first_line(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]
