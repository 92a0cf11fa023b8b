"""Fenced checkpoints for a job that runs under `gpufence run`.

The adapters are imported on their own, as each needs its library:
gpufence.torch, .dcp, .lightning, .transformers, .accelerate and .jax.
"""

from gpufence._calls import begin, check, commit, prune
from gpufence._environment import active
from gpufence._errors import Error, Fenced, NotConfigured
from gpufence._reader import Checkpoint, Reader
from gpufence._resume import resume_path
from gpufence._save import save
from gpufence._steps import busy, step
from gpufence._stop import should_stop

__version__ = "0.2.0"

__all__ = [
    "Checkpoint",
    "Error",
    "Fenced",
    "NotConfigured",
    "Reader",
    "active",
    "begin",
    "busy",
    "check",
    "commit",
    "prune",
    "resume_path",
    "save",
    "should_stop",
    "step",
]
