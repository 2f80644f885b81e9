"""Decides how a remote file is read: by ranges, or from a local copy."""

import time
from contextlib import closing

from . import downloads
from .downloads import Download, Origin
from .failures import is_a
from .fsspec_files import FsspecFile
from .http_files import HttpFile
from .urls import Url
from .versions import Version

_SMALL_BYTES = 8 << 20
_SETTLED_SECONDS = 5  # one, and some more because clocks differ


def connect(url: Url) -> tuple[Origin, Version, Download | None]:
    """Where to send requests, the version found there, and a copy if ranges will not do."""
    is_http = url.request(lambda system, _: is_a(system, "HTTPFileSystem"))
    origin = HttpFile(url) if is_http else FsspecFile(url)
    with closing(origin):
        return origin, *_choose(origin, url)


def _choose(origin: Origin, url: Url) -> tuple[Version, Download | None]:
    """The choice does not depend on the time, so that all processes make the same one."""
    version, cache = origin.probe(), url.cache_folder()
    # With a date alone to go by, one request for everything is both safer and quicker.
    is_small = not version.is_exact and (version.size or 0) <= _SMALL_BYTES
    if cache or (version.has_ranges and version.size is not None and not is_small):
        settled = _settled(origin, version)
        if settled and cache:
            return settled, downloads.cached(origin, settled, cache, url.text)
        if settled and settled.has_ranges and settled.size is not None:
            return settled, None
    return version, downloads.temporary(origin, version)


def _settled(origin: Origin, version: Version) -> Version | None:
    """The version once any further change is sure to show in it, or None if that never comes.

    A date in whole seconds stays the same through all changes until its second is over.
    """
    for _ in range(2):
        if version.is_exact or (version.age or 0) >= _SETTLED_SECONDS:
            return version
        if version.age is None:
            break
        time.sleep(1.05)
        version, before = origin.probe(), version
        if version.validators == before.validators:
            return version
    return None
