"""The one way to run a kernel: the script's own job, in a worker process."""

from .pool import Pool
from .running import BadUsageError, run, run_or_skip
from .setup import Setup

__all__ = ["BadUsageError", "Pool", "Setup", "run", "run_or_skip"]
