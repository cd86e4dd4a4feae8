"""Local paths in hrefs, and all in which Windows differs: drives, backslashes, names and open files.

The rules are those of ``os.path``, so a test can put ``ntpath`` in its place.
"""

import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from urllib.parse import quote, unquote, urlsplit

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.hrefs import Href, scheme_of

# Seconds between attempts on a file that another program has open. A reader or a virus scanner soon lets go.
_PAUSES = (0.05, 0.2, 0.5, 1.0)
# Windows takes these for devices, in any folder and whatever suffix follows.
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³])(?= *(\.|$))", re.IGNORECASE)
# Windows refuses these characters, takes a colon for the start of a stream, and drops a last dot or space.
_ILLEGAL = re.compile(r'[<>:"/\\|?*\x00-\x1f]|[. ]$')
_DRIVE = re.compile(r"/?[A-Za-z]:")


def is_windows() -> bool:
    """Tell whether paths follow the rules of Windows."""
    return os.path.sep == "\\"


def with_slashes(href: Href) -> str:
    """Spell a path with the slashes that hrefs and keys have on every system. A URL stays as it is."""
    return str(href) if scheme_of(href) else os.fspath(href).replace(os.path.sep, "/")


def native_path(path: str) -> str:
    """Spell a path that has slashes with the system's own separator."""
    return path.replace("/", os.path.sep)


def file_url(path: Href) -> str:
    """Give the file URL of an absolute path. The server of a UNC path becomes its host."""
    text = with_slashes(path)
    if is_windows() and text.startswith("//"):
        return f"file:{quote(text)}"
    return f"file:///{quote(os.fsencode(text.lstrip('/')), safe='/:')}"


def path_of_file_url(url: str) -> str:
    """Give the path that a file URL names. Only Windows can reach another host, through a UNC path."""
    parts = urlsplit(url.replace(os.path.sep, "/"))
    host, path = unquote(parts.netloc), unquote(parts.path, errors="surrogateescape")
    if not is_windows():
        return path
    if _DRIVE.fullmatch(host):  # Many programs leave out the third slash.
        path = host + path
    elif host and host.lower() != "localhost":
        path = f"//{host}{path}"
    return native_path(path.removeprefix("/") if _DRIVE.match(path) else path)


def path_below(href: Href, folder: Href) -> str | None:
    """Give the path, with slashes, from a folder down to a file, or None if the file lies elsewhere.

    Both are absolute paths or URLs. No link is followed.
    """
    if scheme_of(href) or scheme_of(folder) or not is_windows():
        prefix = f"{str(folder).rstrip('/')}/"
        return str(href).removeprefix(prefix) if str(href).startswith(prefix) else None
    path = PureWindowsPath(href)
    return path.relative_to(folder).as_posix() if PureWindowsPath(folder) in path.parents else None


def relative_path(path: Href, folder: Href) -> str:
    """Give a path from a folder, with slashes. From another drive there is none, so it is then absolute."""
    try:
        return with_slashes(os.path.relpath(path, folder))
    except ValueError:
        return with_slashes(os.path.abspath(path))


def shared_folder(folders: Sequence[Href]) -> str | None:
    """Give the innermost folder that holds all of these, or None if there are none or their drives differ."""
    try:
        return os.path.commonpath(folders)
    except ValueError:
        return None


def without_device(name: str) -> str:
    """Change a name that Windows would take for a device, such as ``aux.tif``, to ``aux_.tif``."""
    device = _DEVICE.match(name)
    return f"{device[0]}_{name[device.end() :]}" if device else name


def refuse_illegal(relative: str) -> None:
    """On Windows, refuse a path with slashes that would lead to a device, a stream or another file."""
    if not is_windows():
        return
    for name in PurePosixPath(relative).parts:
        if _ILLEGAL.search(name) or _DEVICE.match(name):
            raise HsiAeError(f"{relative} cannot be written, since {name} is no name for a file on Windows")


def once_closed(action: Callable[[], object]) -> None:
    """Rename or delete a file. Windows refuses both while it is open, so there this waits for a moment."""
    for pause in _PAUSES if is_windows() else ():
        try:
            action()
        except PermissionError:
            time.sleep(pause)
        else:
            return
    action()
