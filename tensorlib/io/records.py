"""Stored pickles look these classes up here."""

from .._engine.records import KeyDict, KeyList, Record

__all__ = ["KeyDict", "KeyList", "Record"]
