"""The one way to run a kernel: the script's own job, in a worker process."""

# Nothing slow to import, since `capture` starts its program by way of this package.
from .pool import Pool

__all__ = ["Pool"]
