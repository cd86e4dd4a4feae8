"""The wavelengths in the names of bands."""

import re
from collections.abc import Sequence

from stac_hsi_ae.scene.tags.units import Length

_LENGTH_IN_NAME = re.compile(
    r"(?<![\d.,])(?:(?P<start>\d+(?:\.\d*)?) ?[-\N{EN DASH}] ?)?(?P<number>\d+(?:\.\d*)?(?:e[+-]?\d+)?)[\s_]*"
    r"(?P<unit>nanomet\w*|nm|microm\w*|microns?|[uµμ]m|å(?:ngstr\w*)?|angstr\w*|wavenumbers?|cm\^?-1)(?![a-z])",
    re.IGNORECASE,
)
# A name that is a number, perhaps after the X that R adds, or after a word for a band or for what it measures.
_NUMBER_AS_NAME = re.compile(
    r"(?:(?:x|b|band|wl|wvl|wavelength|r|rrs|rho[a-z]{0,2}|lt|refl[a-z]*|rad[a-z]*)[ _]?)?([0-9]{3,5}(?:\.[0-9]+)?)",
    re.IGNORECASE,
)
# A band's width in its name, as in "450±5 nm" or "FWHM 10 nm", which is not to be taken for its wavelength.
_WIDTH_IN_NAME = re.compile(r"(±|\+/?-|fwhm|(band)?width)[\s_=:]*\d+\.?\d*", re.IGNORECASE)
# Names that are numbers are nanometres if the largest lies above the band numbers of most sensors,
_MAX_BAND_NUMBER = 500
# and the least where a spectrometer starts, which is below all years.
_FIRST_NAMED_NANOMETRES = range(330, 1800)


def named_lengths(names: Sequence[str], scene_units: str) -> list[Length | None]:
    """Find each band's wavelength in its name, as in "376.44 Nanometers", "R_700_nm", "376.44" or "Rrs_443".

    ``scene_units`` are those of a name that states none.
    """
    texts = [match[1] for match in map(_NUMBER_AS_NAME.fullmatch, names) if match]
    numbers = [int(float(text)) for text in texts]
    are_nanometres = (
        len(numbers) == len(names)
        and min(numbers) in _FIRST_NAMED_NANOMETRES
        and max(numbers) > max(_MAX_BAND_NUMBER, min(numbers) + len(numbers))  # Band numbers leave no gaps.
    )
    lengths: list[Length | None] = []
    for index, name in enumerate(names):
        if match := _LENGTH_IN_NAME.search(_WIDTH_IN_NAME.sub("", name)):
            lengths.append(Length(_middle(match), match["unit"]))
        elif are_nanometres or re.fullmatch(r"\d+\.\d+", name):
            lengths.append(Length(texts[index] if are_nanometres else name, scene_units))
        else:
            lengths.append(None)
    # A length that all names share is something else, such as a resolution in the name of an earlier file.
    return [None] * len(names) if len(names) > 1 and len(set(lengths)) == 1 else lengths


def _middle(length: re.Match[str]) -> str:
    """Give the middle of a range such as "450-520 nm". In "Band 3-520 nm", the first number is the band's."""
    start, end = float(length["start"] or 0), float(length["number"])
    return f"{(start + end) / 2:.9g}" if end / 2 < start < end else length["number"]
