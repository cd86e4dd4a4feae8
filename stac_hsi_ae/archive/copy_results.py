"""What ``copy`` reports."""

from dataclasses import asdict, dataclass, field
from typing import Any

from stac_hsi_ae.errors import HsiAeError

STATUSES = ("copied", "replaced", "skipped", "failed")


@dataclass
class CopiedItem:
    """What ``copy`` did with one product.

    Attributes
    ----------
    source_id : str
        Its id in the archive that was copied.
    status : {"copied", "replaced", "skipped", "failed"}
        A product is skipped if the output has it already, and all its files there have their checksums.
    id : str or None
        Its id in the output, which has a suffix if another source had taken its own. It is None on failure.
    item : str or None
        The path or URL of its Item in the output.
    bytes : int
        The size of the files that were fetched, without models.
    differing_fields : list of str
        The properties, such as an edited title, in which the output's Item was kept although it differs.
    error : str or None
        Why it failed.
    """

    source_id: str
    status: str
    id: str | None = None
    item: str | None = None
    bytes: int = 0
    differing_fields: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass
class CopyResult:
    """What ``copy`` did.

    Attributes
    ----------
    collection : str
        The path or URL of the output's Collection.
    products : list of CopiedItem
        One for each Item that was asked for.
    """

    collection: str
    products: list[CopiedItem]

    @property
    def items(self) -> list[str]:
        """The path or URL, in the output, of each Item that did not fail."""
        return [product.item for product in self.products if product.item]

    @property
    def failures(self) -> list[CopiedItem]:
        """The products that failed."""
        return [product for product in self.products if product.status == "failed"]

    def to_dict(self) -> dict[str, Any]:
        """Summarise the result in plain values, as the command prints it in JSON.

        Returns
        -------
        dict
            ``collection``, the number of products under each status, their ``bytes``, and ``products``.
        """
        statuses = [product.status for product in self.products]
        return {
            "collection": self.collection,
            **{status: statuses.count(status) for status in STATUSES},
            "bytes": sum(product.bytes for product in self.products),
            "products": [asdict(product) for product in self.products],
        }


class CopyError(HsiAeError):
    """Raised by ``copy`` when it has tried all products and some have failed.

    Parameters
    ----------
    result : CopyResult
        The result of the run.

    Attributes
    ----------
    result : CopyResult
        Which products failed and why, and what became of the others.
    """

    def __init__(self, result: CopyResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        lines = [f"{product.source_id}: {product.error}" for product in self.result.failures]
        return "\n  ".join([f"{len(lines)} of {len(self.result.products)} products not copied:", *lines])
