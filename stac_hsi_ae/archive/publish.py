"""Sending an archive's Collection and Items to a STAC API, or writing them as NDJSON."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Literal, NamedTuple
from urllib.parse import quote

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.api import Api, ApiError
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.descriptions import DATETIME_FROM, GUESSED_TIMES
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, read_document
from stac_hsi_ae.catalog.published import Digests, PublicForm, id_problems, to_line
from stac_hsi_ae.catalog.transactions import ApiCollection, CollectionStatus, Outgoing, in_batches
from stac_hsi_ae.engine.cores import ordered_map
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.sources.archives import item_id, iter_items

# Requests for single Items at once: enough to hide their latency, and few enough not to burden the API.
CONNECTIONS = 4
# The names of the NDJSON files, which are those of the tables that pypgstac loads them into.
COLLECTIONS_FILE = "collections.ndjson"
ITEMS_FILE = "items.ndjson"

# The Items that a message lists. Once the API has refused so many, the fault is hardly theirs, and a run ends.
_MOST_LISTED = 20
# The answers that may be the fault of one Item, so that the others are still worth sending.
_ITEM_FAULTS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
    # stac-server and stac-fastapi-elasticsearch answer so when their search index rejects an Item.
    HTTPStatus.INTERNAL_SERVER_ERROR,
)
_NOTHING_SENT = "nothing was sent or written"
_ID_IS_TAKEN = (
    "the API has one of that id from another source; use `collection_id`, or `overwrite=True` to replace it"
)
_TIME_IS_GUESSED = (
    "the time is only that of the file or of the encoding; set the true datetime with `edit`, "
    "or pass `allow_guessed_times=True`"
)


@dataclass
class PublishResult:
    """What ``publish`` did.

    Attributes
    ----------
    collection : str
        The Collection's URL in the API, or the path or URL of its NDJSON file.
    created : list of str
        The ids of the Items that the API did not have, or of all that were written as NDJSON.
    updated : list of str
        The ids of the Items that replaced the API's.
    unchanged : list of str
        The ids of the Items that the API already had as they are.
    collection_status : {"created", "updated", "unchanged", "outdated", "foreign"}
        What became of the Collection. It is "outdated" if it has changed and the API cannot update it, and
        "foreign" if the API's is someone else's, which is left as it is.
    """

    collection: str
    created: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    collection_status: CollectionStatus = "created"


class _Checked(NamedTuple):
    """All that is kept of an Item between checking it and sending it."""

    href: str
    digests: Digests


def publish(
    folder: str | os.PathLike[str],
    api: str | None = None,
    *,
    ndjson: str | os.PathLike[str] | None = None,
    base_url: str | None = None,
    collection_id: str | None = None,
    allow_guessed_times: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> PublishResult:
    """Send an archive's Collection and Items to a STAC API, or write them as NDJSON for pypgstac.

    No file is uploaded: serve the archive's files at ``base_url``. Only new and changed Items are sent, so the
    call can be repeated. A bearer token is taken from the environment variable ``STAC_API_TOKEN``.

    Parameters
    ----------
    folder : str or path-like
        The path or URL of the folder that ``encode`` wrote, or of its collection.json.
    api : str, optional
        The URL of the landing page of an API that has the Transactions extension.
    ndjson : str or path-like, optional
        In place of ``api``, the path or URL of a folder to write collections.ndjson and items.ndjson into.
    base_url : str, optional
        The URL at which the API's readers find the folder. By default it is the folder's own URL, which for a
        local folder starts with ``file://``.
    collection_id : str, optional
        The Collection's id in the API, by default its id in the folder.
    allow_guessed_times : bool
        Whether to publish Items whose time is only that of their file or of their encoding. Searches by time
        would take it for the time of acquisition.
    overwrite : bool
        Whether to replace an Item of the API that has the same id but was made from another source, or NDJSON
        files that exist.
    progress : bool, optional
        Whether to show a progress bar. By default one is shown on a terminal.

    Returns
    -------
    PublishResult
        The Collection's URL and status, and the ids of the Items that were created, updated and left unchanged.

    Raises
    ------
    HsiAeError
        Before anything is sent, with a list of the Items that cannot be published. Also if a request fails, or
        with the Items that the API refused.
    """
    if (api is None) == (ndjson is None):
        raise HsiAeError("give either `api` or `ndjson`")
    local = read_document(f"{os.fspath(folder).removesuffix(FILE).rstrip('/') or '.'}/{FILE}")
    form = PublicForm(local, base_url, collection_id)
    items = _public_items(local, form, allow_guessed_times, progress)
    if ndjson is not None:
        return _write_ndjson(local, form, items, ndjson, overwrite)
    with closing(Api(str(api))) as client:
        checked = {str(item["id"]): _Checked(href, Digests.of(item)) for href, item in items}
        result = PublishResult(storage.redact(f"{client.url}/collections/{quote(form.collection_id)}"))
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            sender = _Sender(ApiCollection(client, form.collection_id), form, pool, overwrite)
            sender.send(checked, result, progress)
    return result


def _public_items(
    local: Document, form: PublicForm, allow_guessed_times: bool, progress: bool | None
) -> Iterator[tuple[str, Json]]:
    """Yield the href and the public form of each Item. At the end, refuse all if any cannot be published."""
    problems = [f"Collection {form.collection_id}: {problem}" for problem in id_problems(form.collection_id)]
    guessed: list[str] = []
    ids: set[str] = set()
    count = sum(link.get("rel") == "item" for link in local.data.get("links", []))
    with bar(count, "checking", "Item", progress) as done:
        for item in iter_items(str(local.href)) if count else ():
            done.update()
            if isinstance(item, Unreadable):
                problems.append(f"Item {item_id(item)}: {storage.redact(item.error)}")
                continue
            problems += [f"Item {item.id}: {problem}" for problem in form.problems(item)]
            if item.id in ids:
                problems.append(f"Item {item.id}: another Item of the archive has that id")
            ids.add(item.id)
            if item.properties.get(DATETIME_FROM) in GUESSED_TIMES and not allow_guessed_times:
                guessed.append(item.id)
            if not problems and not guessed:
                yield str(item.href), form.item(item)
    if guessed:
        noun = "Item" if len(guessed) == 1 else "Items"
        problems.insert(0, f"{noun} {', '.join(_first_of(guessed))}: {_TIME_IS_GUESSED}")
    _refuse(_NOTHING_SENT, problems)


def _write_ndjson(
    local: Document,
    form: PublicForm,
    items: Iterator[tuple[str, Json]],
    folder: storage.Href,
    overwrite: bool,
) -> PublishResult:
    # This loads the readers of scenes, which sending to an API does not need.
    from stac_hsi_ae.sources.outputs import Output

    href = f"{os.fspath(folder).rstrip('/') or '.'}/{ITEMS_FILE}"
    output = Output(href, overwrite, [local], [COLLECTIONS_FILE])
    result = PublishResult(str(output.sibling(COLLECTIONS_FILE)))
    with output.staged() as path, path.open("wb") as file:
        path.with_name(COLLECTIONS_FILE).write_bytes(to_line(form.collection()) + b"\n")
        for _, item in items:
            file.write(to_line(item) + b"\n")
            result.created.append(item["id"])
    return result


@dataclass
class _Sender:
    """Brings an API's Collection up to date with the Items that were checked."""

    target: ApiCollection
    form: PublicForm
    pool: ThreadPoolExecutor
    overwrite: bool

    def send(self, checked: dict[str, _Checked], result: PublishResult, progress: bool | None) -> None:
        """Send the Collection and what is new or changed, and enter each Item in ``result``."""
        new, changed = [], []
        held = self._held(checked)
        for name, item in checked.items():
            if name not in held:
                new.append(name)
            elif held[name] != item.digests:
                changed.append(name)
            else:
                result.unchanged.append(name)
        if not self.overwrite:
            taken = [name for name in changed if held[name].source != checked[name].digests.source]
            _refuse(_NOTHING_SENT, [f"Item {name}: {_ID_IS_TAKEN}" for name in taken])
        result.collection_status = self.target.send_collection(self.form.collection(), bool(new or changed))
        refused = []
        with bar(len(new) + len(changed), "publishing", "Item", progress) as done:
            for names, are_new in ((new, True), (changed, False)):
                for batch in in_batches(self._outgoing(checked[name].href) for name in names):
                    for sent, outcome in zip(batch, self._send_batch(batch, are_new), strict=True):
                        if isinstance(outcome, HsiAeError):
                            refused.append(f"Item {sent.id}: {outcome}")
                        else:
                            getattr(result, outcome).append(sent.id)
                        if len(refused) >= _MOST_LISTED:
                            _refuse("publishing was stopped, since the API refused these Items", refused)
                    done.update(len(batch))
        _refuse("the API refused these Items, and has all others", refused)

    def _held(self, checked: dict[str, _Checked]) -> dict[str, Digests]:
        """Give the digests of those of the Items that the API has."""
        held, unsure = self.target.list_digests(checked)
        answers = ordered_map(self.target.digests_of, unsure, self.pool, CONNECTIONS)
        return held | {name: digests for name, digests in zip(unsure, answers, strict=True) if digests}

    def _outgoing(self, href: str) -> Outgoing:
        item = self.form.item(read_document(href))
        return Outgoing(str(item["id"]), Digests.of(item), to_line(item))

    def _send_batch(self, batch: list[Outgoing], are_new: bool) -> Iterable[str | HsiAeError]:
        """Send Items together. Unless all are stored, send each alone, which tells what is wrong with which."""
        are_stored = self.target.send_in_bulk(batch, are_new) if len(batch) > 1 else None
        if are_stored:
            return ["created" if are_new else "updated"] * len(batch)
        send = partial(self._send_alone, is_new=are_new, is_repeat=are_stored is False)
        return ordered_map(send, batch, self.pool, CONNECTIONS)

    def _send_alone(
        self, item: Outgoing, is_new: bool, is_repeat: bool
    ) -> Literal["created", "updated", "unchanged"] | HsiAeError:
        try:
            if is_new:
                # The API may have it from another writer, from a bulk request, or from one whose answer was lost.
                held = self.target.create(item)
                if held is None:
                    return "created"
                if held == item.digests:
                    return "created" if is_repeat else "unchanged"
                if held.source != item.digests.source and not self.overwrite:
                    return HsiAeError(_ID_IS_TAKEN)
            self.target.replace(item)
        except ApiError as error:
            if error.status in _ITEM_FAULTS:
                return error
            raise HsiAeError(f"Item {item.id}: {error}") from None
        return "updated"


def _refuse(heading: str, problems: list[str]) -> None:
    if problems:
        raise HsiAeError("\n  ".join([f"{heading}:", *_first_of(problems)]))


def _first_of(texts: list[str]) -> list[str]:
    left_out = len(texts) - _MOST_LISTED
    return [*texts[:_MOST_LISTED], f"and {left_out:,} more"] if left_out > 0 else texts
