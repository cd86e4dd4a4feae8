"""Many sources of one name."""

from stac_hsi_ae.catalog.names import TakenIds
from stac_hsi_ae.catalog.provenance import source_marks


def item(samples, place, metadata="m"):
    source = {"state": f"{samples}{place}{metadata}", "place": place, "metadata": metadata}
    return {"properties": {"hsi_ae:source_digest": samples, "hsi_ae:source": source}}


def test_each_namesake_is_read_once_and_found_by_its_state_place_or_metadata():
    items = {f"refl-{number:08x}": item(f"s{number}", f"p{number}") for number in range(50)}
    taken, reads = TakenIds(["refl", "other-00000003", *items]), []

    def candidates(marks):
        return taken.candidates("refl", marks, lambda name: reads.append(name) or items[name])

    assert candidates(["s3p3m"]) == ["refl", "refl-00000003"]
    assert candidates(source_marks(item("s4", "moved"))) == ["refl", "refl-00000004"]
    assert candidates(source_marks(item("s5", "p5", "mended"))) == ["refl", "refl-00000005"]
    assert candidates(source_marks(item("new", "p6"))) == ["refl"]
    assert sorted(reads) == sorted(items)

    items["refl-00000003"] = item("s3", "moved")
    taken.add("refl-00000003")
    assert candidates(["s3movedm"]) == ["refl", "refl-00000003"]
