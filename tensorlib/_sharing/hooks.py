"""What the extension calls, by these names, to share tensors between processes."""

from .family import open_home_arena
from .handles import reduce_to_handle

__all__ = ["open_home_arena", "reduce_to_handle"]
