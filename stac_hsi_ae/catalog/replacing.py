"""What a new product must take over from the earlier one of its source, which may be the only copy left."""

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import MODEL_KEYS, asset_key, own_links
from stac_hsi_ae.catalog.descriptions import with_descriptions_of
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.layout import own_files, own_path, stated_sha256
from stac_hsi_ae.catalog.provenance import EXACT_KEY, PRODUCT_KEYS, has_layer, same_source
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store

# The assets in which two products of one source and the same options may differ without holding more.
_EQUIVALENT_KEYS = ("codes", "residual", "thumbnail", *MODEL_KEYS)


def same_delivery(old: Json, new: Json) -> bool:
    """Tell whether two products are of one source, and the new one not just of a part of it from elsewhere.

    ``encode`` may skip such a part, but a copy must bring each product, with the names of its own files.
    """
    return same_source(old, new) and (_place(old) == _place(new) or _source_bytes(old) == _source_bytes(new))


def refuse_loss(href: str, old: Json, new: Json, overwrite: bool) -> None:
    """Refuse a replacement after which ``restore`` would give back less of the source.

    ``overwrite`` allows it for files that were rewritten where they lay. A file that is gone may have been
    deleted because the archive has it, and the same samples from elsewhere may be a decoded file.
    """
    if not has_layer(new) and new["properties"].get(f"{PREFIX}mode") != "lossless":
        refuse_losing_layer(href, old)
    checksums = set(map(stated_sha256, new["assets"].values()))
    for key, asset in old["assets"].items():
        is_dropped = (
            _is_companion(asset) and key not in new["assets"] and stated_sha256(asset) not in checksums
        )
        if is_dropped and not (overwrite and _lies_beside_source(new, asset)):
            raise HsiAeError(
                f"{href} keeps {storage.file_name(asset['href'])}, which the source no longer has, so it may be "
                "the only copy; restore that file, or remove the product first"
            )
    before, after = _source_bytes(old), _source_bytes(new)
    # A file that was rewritten still has its name, and one that was renamed its content.
    is_file_gone = all(
        set(_source(old).get(key, ())) - set(_source(new).get(key, ())) for key in ("names", "files")
    )
    is_intended = overwrite and after > 0 and _place(old) == _place(new)
    if is_file_gone or (after < before and not is_intended):
        raise HsiAeError(
            f"{href} keeps files of the source that the new product lacks, so it may be the only copy of "
            "those; if you do not need them, remove it first"
        )


def refuse_losing_layer(href: str, old: Json) -> None:
    """Refuse to replace a product that has an exact layer with one that is merely lossy."""
    if has_layer(old):
        raise HsiAeError(
            f"{href} has an exact layer and the new product would have none, so it may be the only copy of "
            "those samples; encode with `keep_exact=True`, or remove that layer first"
        )


def refuse_larger_error(href: str, old: Json, new: Json) -> None:
    """Refuse to copy a product over a more exact one. Unlike ``encode``, a copy has no source to show for it."""
    before, after = (
        0 if has_layer(item) else item["properties"][f"{PREFIX}measured_max_error"] for item in (old, new)
    )
    if after > before:
        raise HsiAeError(
            f"{href} is off by at most {before:g} and the copy by {after:g}, so it may be the only copy of "
            "those samples; if you do not need them, remove it first"
        )


def with_assets_of(store: Store, old: Json, new: Json) -> Json:
    """Copy a new Item with the user's own assets that only the earlier one has."""
    checksums = set(filter(None, map(stated_sha256, new["assets"].values())))
    paths = set(filter(None, map(own_path, new["assets"].values())))
    kept = {}
    for key, asset in old["assets"].items():
        is_superseded = key in new["assets"] or stated_sha256(asset) in checksums or own_path(asset) in paths
        is_users = key not in PRODUCT_KEYS and not _is_companion(asset)
        if is_users and not is_superseded and is_present(store, old["id"], asset):
            kept[key] = asset
    return new | {"assets": new["assets"] | kept}


def with_additions_of(old: Json, new: Json) -> Json:
    """Copy a new Item with the fields, links and extensions that a user gave to the earlier one."""
    new = with_descriptions_of(old, new)
    links = [
        link for link in own_links(old) if link.get("rel") != "derived_from" and link not in new["links"]
    ]
    extensions = new.get("stac_extensions", [])
    added = [url for url in old.get("stac_extensions", []) if _is_foreign(url, extensions)]
    fields = {key: value for key, value in old.items() if key not in new and key != "bbox"}
    return new | fields | {"links": new["links"] + links, "stac_extensions": extensions + added}


def further_files(item: Json) -> list[str]:
    """List the files of an Item's folder for which another encoding of the samples is no substitute."""
    assets = [asset for key, asset in item["assets"].items() if key not in _EQUIVALENT_KEYS]
    return list(filter(None, map(own_path, assets)))


def has_files(store: Store, item: Json, checksums: dict[str, str]) -> bool:
    """Tell whether a stored Item lists files of these paths, and none of them with other content."""
    listed = own_files(item)
    for path, sha256 in checksums.items():
        if path not in listed:
            return False
        found = stated_sha256(listed[path]) or store.sha256(asset_key(item["id"], path))
        if found not in (sha256, None):
            return False
    return True


def is_present(store: Store, item_id: str, asset: Json) -> bool:
    """Tell whether an asset's file has the size that it states.

    One on another server is taken to have it, and an exact layer that is not there to be in cold storage.
    """
    if storage.scheme_of(asset["href"]) or "file:size" not in asset:
        return True
    size = store.size(asset_key(item_id, asset["href"]))
    return size == asset["file:size"] or (size is None and EXACT_KEY in (asset.get("roles") or ()))


def _is_companion(asset: Json) -> bool:
    return (own_path(asset) or "").startswith("companions-")


def _lies_beside_source(item: Json, asset: Json) -> bool:
    """Tell whether the source's folder still has a companion's file, which may then be another scene's."""
    source = Document(item).link("derived_from")
    if source is None or storage.is_remote(source):
        return False
    path = storage.sibling(source, storage.file_name(asset["href"]))
    return storage.exists(path) and storage.sha256(path) == stated_sha256(asset)


def _source_bytes(item: Json) -> int:
    return item["properties"].get(f"{PREFIX}source_bytes", 0)


def _source(item: Json) -> Json:
    return item["properties"].get(f"{PREFIX}source", {})


def _place(item: Json) -> str | None:
    return _source(item).get("place")


def _is_foreign(url: object, extensions: list[str]) -> bool:
    """Tell whether an extension is missing, and is not one that ``encode`` declares for the bands' fields."""
    return url not in extensions and not any(f"/{name}/" in str(url) for name in ("eo", "raster"))
