"""Which format a file has, by its first bytes, or is to get, by its name."""

from .._core import MAGIC, FormatError

HEAD_SIZE = 64

_OTHER_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".csv", ".t7")

_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data. Run 'git lfs pull'"),
    ((b"<!doctype", b"<html", b"<head", b"<body"), "an HTML page, perhaps from a failed download"),
    (b"<?xml", "an XML document, perhaps the error reply to a download"),
    (b"\x93numpy", "a NumPy .npy file. np.load reads it"),
    (b"pk\x03\x04", "a zip archive, such as a .npz or PyTorch file"),
    (b"\x89hdf", "an HDF5 file"),
    (b"\x1f\x8b", "compressed with gzip. Pass gzip.open(path)"),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a pickle, which could run code"),
)


def check_can_write(path: str | None, format: str | None) -> None:
    """Refuses to put .tl bytes under a name that promises another format."""
    if format not in (None, "tl"):
        raise ValueError(f"save: unknown format {format!r}. The only one is 'tl'")
    if format is None and path is not None and path.lower().endswith(_OTHER_SUFFIXES):
        raise ValueError(
            f"save: {path} names a format that tensorlib does not write. "
            "Use the suffix .tl, or pass format='tl'"
        )


def check_is_tl(head: bytes) -> None:
    """Says what a file is instead, unless its first bytes are those of a .tl file."""
    if not head:
        raise FormatError("the file is empty")
    if not MAGIC.startswith(head[: len(MAGIC)]):
        raise FormatError(_diagnose(head))


def _diagnose(head: bytes) -> str:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, description in _SIGNATURES:
        if text.startswith(signature):
            return f"not a .tl file: it is {description}"
    matching = sum(ours == theirs for ours, theirs in zip(MAGIC, head, strict=False))
    if matching == len(MAGIC) - 1:
        return "the file is damaged: one byte of its signature is wrong"
    if b"TLB" in head[:8]:
        return "the file is damaged: it was transferred or saved as text"
    if not any(head):
        return "the file is damaged: it starts with zeros, as an unfinished download may"
    if head[8:10] == b'{"':
        return "not a .tl file: it looks like safetensors"
    return f"not a .tl file: it starts with {head[:16]!r}"
