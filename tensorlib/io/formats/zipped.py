"""A zip archive is a PyTorch file or a .npz, and only its members tell which."""

from ..described import Described
from ..stored import Medium
from . import npz, pt
from .zip_reader import Archive


def describe(medium: Medium) -> Described:
    archive = Archive(medium)
    return npz.describe(archive) if pt.folder_in(archive) is None else pt.describe(archive)
