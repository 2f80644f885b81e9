"""Maps tensors that cannot be used where they lie, by way of an aligned copy on disk."""

import fcntl
import tempfile
from contextlib import suppress

from .._core import Tensor
from .contents import Contents
from .converting import StandIns
from .formats.tl import TlContents
from .formats.tl_stream import Encoder
from .output import Output
from .sources import Source
from .temporaries import scratch_file

_MOST_READ = 8 << 20  # so little may as well be in memory
_PART_BYTES = 2 << 20

_WAYS_OUT = (
    "Set TMPDIR to another folder, use open(), or make a file that maps as it is with "
    "'tensorlib convert'"
)


def map_copies(contents: Contents, numbers: list[int]) -> list[Tensor]:
    if sum(contents.describe(number).nbytes for number in numbers) <= _MOST_READ:
        return contents.read(numbers)
    source, encoder = StandIns(contents, _PART_BYTES), Encoder(None, None)
    tensors = encoder.describe([source[number] for number in numbers], as_member=False)
    problem = (
        "cannot map tensors that are misaligned, big-endian or otherwise unusable where they lie. "
        f"They would be copied to {tempfile.gettempdir()}, but"
    )
    with scratch_file() as file:
        if _is_in_memory(file.fileno()):
            raise ValueError(f"{problem} that is in memory. {_WAYS_OUT}")
        output = Output(file)
        try:
            encoder.start(output)
            encoder.write_in_parts(tensors, source.supply(tensors))
            encoder.finish()
            output.flush()
        except OSError as error:
            if error.filename:  # which is the source's
                raise
            raise OSError(error.errno, f"{problem}: {error.strerror}. {_WAYS_OUT}") from None
        return TlContents(Source(file, 0, output.size)).map(None)


def _is_in_memory(descriptor: int) -> bool:
    with suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_GET_SEALS)  # which only such files have
        return True
    return False
