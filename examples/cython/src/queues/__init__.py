import cukeep  # noqa: F401  (it loads libcukeep.so.1, which the extension module then finds by its soname)
from queues._queue import Queue

__all__ = ["Queue"]
