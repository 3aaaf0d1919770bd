"""Train any PyTorch model on a Yoke cluster.

job = yoke.join(model, optimizer, batch=256, epochs=10)
for x, y in job.batches(dataset):
    job.backward(F.cross_entropy(model(x), y))
"""

from typing import TYPE_CHECKING

from yoke._version import __version__
from yoke.errors import Error

__all__ = ["Error", "Job", "__version__", "join"]

if TYPE_CHECKING:
    from yoke.job import Job, join
else:

    def __getattr__(name: str) -> object:
        """PyTorch is imported on first use: a host that only runs the `yoke` command needs none."""
        if name not in __all__:
            raise AttributeError(f"module 'yoke' has no attribute {name!r}")
        try:
            from yoke import job
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise Error("PyTorch is not installed", "run `pip install torch`") from error
        return getattr(job, name)
