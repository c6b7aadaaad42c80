"""An exception class for each status of the C API."""

BY_STATUS: "dict[int, type[Error]]" = {}


class Error(RuntimeError):
    """The base of cukeep's exceptions."""

    __module__ = "cukeep"

    status: int
    """The C API's number."""
    vendor_code = 0
    """The driver's or library's own code, if it had one."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "cukeep"
            BY_STATUS[cls.status] = cls


class StaleError(Error, ValueError):
    """The object is closed."""

    status = 1


class InvalidIdError(Error, ValueError):
    """The id was never issued here, or is of another kind."""

    status = 2


class InvalidArgumentError(Error, ValueError):
    """An argument has the right type and a wrong value."""

    status = 3


class ExitingError(Error):
    """The process is exiting."""

    status = 4


class ForkedError(Error):
    """The object, or CUDA, belongs to the parent process."""

    status = 5


class RuntimeDownError(Error):
    """The object's runtime was shut down, or its device reset."""

    status = 6


class UnavailableError(Error):
    """There is no such driver, device or library."""

    status = 7


class OutOfMemoryError(Error, MemoryError):
    """The allocation failed, also after everything idle was given back."""

    status = 8


class VendorError(Error):
    """The driver or a library failed."""

    status = 9


class BusyError(Error):
    """The call would wait for itself or for a hold, or it timed out."""

    status = 10


class InternalError(Error):
    """A bug in cukeep, caught."""

    status = 11
