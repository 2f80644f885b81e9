"""Stored pickles of readers look this class up here."""

from .._streams.urls import Url

__all__ = ["Url"]
