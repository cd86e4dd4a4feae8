"""Filling in the templates of the HTML reports."""

import jinja2

from stac_hsi_ae import __version__
from stac_hsi_ae.quality.text import format_number


def render_page(template: str, **values: object) -> str:
    """Fill in one of this folder's templates, and escape every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stac_hsi_ae", "quality"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["number"] = format_number
    page = environment.get_template(template).render(version=__version__, **values)
    # A file's name may hold bytes that are no text in any encoding.
    return page.encode("utf-8", "replace").decode()
