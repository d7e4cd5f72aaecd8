"""The library's errors, with TensorFlow's codes."""


class Error(Exception):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class InvalidArgumentError(Error, ValueError):
    """A request that TensorFlow would refuse."""


class DeadlineExceededError(Error):
    """The call ran out of time."""


class NotFoundError(Error):
    """The folder, or a file of it, is missing."""


class DataLossError(Error):
    """A file is damaged or truncated."""


BY_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    15: DataLossError,
}


def error_for(code: int, message: bytes) -> Error:
    return BY_CODE.get(code, Error)(message.decode(errors="replace"), code)
