"""Having HDF5 store the chunks whose size has changed, which means changing the file's index of chunks.

HDF5 can crash or hang on a file that was made to break it, and loads the plug-ins that a file names. So this
module runs as a program of its own, and imports nothing of the package.
"""

import errno
import json
import os
import sys
from contextlib import suppress

import h5py
from h5py import h5d

# The memory that this program may take. It holds one chunk at a time.
_MAX_MEMORY_BYTES = 768 << 20
# The file may grow to twice its own and the chunks' size, and by this much more for files that grow in pages.
_SPARE_FILE_BYTES = 64 << 20


def store_chunks(path: str, spool: str, arrays: list[dict]) -> None:
    """Replace chunks of some arrays.

    Parameters
    ----------
    path : str
        The HDF5 file.
    spool : str
        A file of the filtered chunks, one after the other.
    arrays : list of dict
        For each array its path as ``variable``; as ``layout`` its shape and its chunks' shape, which the file
        must agree with; and as ``chunks`` each one's first index, mask of skipped filters and length.
    """
    # Given an open file instead of a name, HDF5 has no way to open another.
    with open(path, "r+b") as target, h5py.File(target, "r+") as file, open(spool, "rb") as source:
        opened = [(_open_chunked(file, each["variable"], each["layout"]), each["chunks"]) for each in arrays]
        # Shrinking all chunks first frees their slots, which HDF5 joins and fills again. It also makes HDF5
        # store each mask, which it does only when a chunk's size changes.
        for array, chunks in opened:
            for corner, _, length in chunks:
                array.write_direct_chunk(corner, bytes(2 if length == 1 else 1))
        for array, chunks in opened:
            for corner, mask, length in chunks:
                array.write_direct_chunk(corner, source.read(length), mask)


def _open_chunked(file: h5py.File, variable: str, layout: list) -> h5d.DatasetID:
    """Open an array by hard links alone, and refuse one whose samples are not chunks of this file."""
    *groups, name = variable.strip("/").split("/")
    group = file["/"]
    for member in groups:
        _require_hard_link(group, member)
        group = h5py.Group(h5py.h5g.open(group.id, member.encode()))
    _require_hard_link(group, name)
    array = h5d.open(group.id, name.encode())
    settings = array.get_create_plist()
    if settings.get_layout() != h5d.CHUNKED or settings.get_external_count():
        raise ValueError("the array is not stored in chunks")
    if [list(array.shape), list(settings.get_chunk())] != layout:
        raise ValueError("the array has another shape")
    return array


def _require_hard_link(group: h5py.Group, name: str) -> None:
    if group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
        raise ValueError(f"{name} is a link")


def _limit_resources(input_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        limits = {
            resource.RLIMIT_DATA: _MAX_MEMORY_BYTES,
            resource.RLIMIT_FSIZE: 2 * input_bytes + _SPARE_FILE_BYTES,
            resource.RLIMIT_CORE: 0,
        }
        for kind, limit in limits.items():
            with suppress(ValueError):  # The user's own limit is lower still.
                resource.setrlimit(kind, (limit, limit))


def main() -> None:
    """Run ``store_chunks`` with the JSON arguments on standard input. A full disk gives its error number."""
    arguments = json.load(sys.stdin)
    _limit_resources(os.path.getsize(arguments["path"]) + os.path.getsize(arguments["spool"]))
    try:
        store_chunks(**arguments)
    except Exception as error:
        print(error, flush=True)
        # An ordinary exit would have HDF5 try once more to close the file.
        os._exit(errno.ENOSPC if getattr(error, "errno", None) == errno.ENOSPC else 1)


if __name__ == "__main__":
    main()
