import cukeep  # noqa: F401  (it loads libcukeep.so.1, which the extension module then finds by its soname)
from plans._plans import Plan, count

__all__ = ["Plan", "count"]
