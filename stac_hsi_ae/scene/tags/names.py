"""The time of acquisition in the name of a file."""

import datetime as dt
import re
from contextlib import suppress

# The year of Landsat 1. A number that reads as an earlier date is something else.
_FIRST_YEAR = 1972
# A name may hold a local time, which lies less than this ahead of UTC.
_MAX_LEAD = dt.timedelta(days=1)
# Each pattern's groups are joined and read with its format. The missions come first, because their names
# also hold orbits, tiles and times of processing. Without a mission's marks, a run of digits is no time.
_PATTERNS = (
    (r"(?<![a-z\d])f(\d{6})t\d\dp\d\d", "%y%m%d"),  # AVIRIS Classic, where t01 numbers a tape
    (r"(?<![a-z\d])EO1[HA]\d{6}(\d{7})", "%Y%j"),  # Hyperion and ALI
    (r"(?<![a-z\d])L[COTEM]0\d_\w{2,4}_\d{6}_(\d{8})_", "%Y%m%d"),  # Landsat's collections
    (r"(?<![a-z\d])L[COTEM]\d{7}(\d{7})[A-Z]{3}\d\d", "%Y%j"),  # Landsat's scene ids
    (r"(?<![a-z\d])PRS_L\w+?_(\d{14})_\d{14}", "%Y%m%d%H%M%S"),  # PRISMA
    (r"(?<![a-z\d])HSHL\w\w_[NS]\d+[EW]\d+_(\d{14})", "%Y%m%d%H%M%S"),  # HISUI
    (r"_[EW]\d+\.\d+_[NS]\d+\.\d+_(\d{8})_", "%Y%m%d"),  # Gaofen and Ziyuan, where an orbit follows
    (r"^H(\d{13})\.L[012]", "%Y%j%H%M%S"),  # HICO
    (r"^HLS\..*\.(\d{7})T(\d{6})", "%Y%j%H%M%S"),
    (r"\.A(\d{7})\.(\d{4})\.", "%Y%j%H%M"),  # granules of MODIS and VIIRS
    (r"(?:(?<=AV\d)|(?<!\d))(\d{8})T(\d{6})\d*(\+\d{4})?", "%Y%m%d%H%M%S"),  # AVIRIS-NG, EMIT, EnMAP, PACE
    (r"(?<!\d)(\d{8})[_-](\d{6})(?!\d)", "%Y%m%d%H%M%S"),  # NEON, Planet and many cameras
    (
        r"(?<!\d)(\d{4})[_-](\d\d)[_-](\d\d)[T _-](\d\d)[:._-]?(\d\d)[:._-]?(\d\d)(\+\d\d:?\d\d)?(?!\d)",
        "%Y%m%d%H%M%S",
    ),
    (r"(?<!\d)(\d{4})-?(\d\d)-?(\d\d)[T_](\d\d)[:-]?(\d\d)Z", "%Y%m%d%H%M"),
    (r"(?<!\d)(\d{4})-(\d\d)-(\d\d)(?!\d)", "%Y%m%d"),
)


def time_in_name(name: str) -> dt.datetime | None:
    """Find the time, or only the date, in the name of a file or a scene. It is in UTC unless it has an offset.

    Of several times the earliest counts, since the others are the end of the acquisition or its processing.
    """
    latest = dt.datetime.now(dt.UTC) + _MAX_LEAD
    for pattern, form in _PATTERNS:
        matches = re.finditer(pattern, name, re.IGNORECASE | re.ASCII)
        times = [_parse("".join(match.groups("")), form) for match in matches]
        if possible := [time for time in times if time and time.year >= _FIRST_YEAR and time <= latest]:
            return min(possible)
    return None


def _parse(text: str, form: str) -> dt.datetime | None:
    digits, _, offset = text.partition("+")
    with suppress(ValueError, OverflowError):
        time = dt.datetime.strptime(f"{digits}+{offset or '0000'}", f"{form}%z")
        # strptime takes the 366th day of any year, and fields of one digit.
        if time.strftime(form) == digits:
            return time.astimezone(dt.UTC)
    return None
