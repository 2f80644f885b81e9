"""Files at URLs, read and written through fsspec."""
