"""A job's metrics, copied from its journal to TensorBoard or MLflow. No tracker is ever in the job."""

from .exporting import catch_up, export, follow
from .targets import parse, prepare

__all__ = ["catch_up", "export", "follow", "parse", "prepare"]
