"""What a kill would leave of an archive, and what must hold for it."""

import os
import shutil
from pathlib import Path

import pytest

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.catalog.layout import stated_sha256
from stac_hsi_ae.storage.stores import open_store


def killed_copies(folder, run):
    """Call ``run``, and give a copy of the folder as it was before each change to it."""
    copies = []

    def after_a_copy(change, position):
        def changed(*paths, **options):
            target = Path(paths[position])
            if target.is_relative_to(folder) and ".unfinished" not in str(target) and target != folder:
                copies.append(shutil.copytree(folder, folder.with_name(f"killed-{len(copies)}")))
            return change(*paths, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", after_a_copy(os.replace, 1))
        patch.setattr(os, "unlink", after_a_copy(os.unlink, 0))
        patch.setattr(os, "rmdir", after_a_copy(os.rmdir, 0))
        run()
    return copies


def whole_items(archive):
    """List the ids of an archive's Items, which must be whole and include all that the Collection links to."""
    store = open_store(archive)
    hrefs = {name: store.href(f"{name}/{name}.json") for name in store.folders()}
    hrefs = {name: href for name, href in hrefs.items() if storage.exists(href)}
    for item in map(read_document, hrefs.values()):
        for key, asset in item.assets.items():
            if stated_sha256(asset):
                assert storage.sha256(item.asset_href(key)) == stated_sha256(asset)
    if store.read("collection.json"):
        assert set(read_document(store.href("collection.json")).links("item")) <= set(hrefs.values())
    return sorted(hrefs)
