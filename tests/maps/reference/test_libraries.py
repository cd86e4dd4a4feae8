from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.maps.reference.library import Library, read_library
from stac_hsi_ae.maps.reference.resampling import in_scene_units, resample
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support import fields
from tests.support.commands import run_python
from tests.support.servers import serve

SPECTRA = [[1200.5, 1300, 1400], [100, 200.25, 300]]
TABLES = {
    "clean": "name,class,500,600,1700\na,soil,1200.5,1300,1400\nb,grass,100,200.25,300\n",
    "excel": "\ufeffMy library;;;\r\n\r\nClass;500;600;1700\r\n"
    "soil;1200,5;1300;1400\r\n;;;\r\ngrass;100;200,25;300",
    "thousands": "class;500;600;1700\nsoil;1.200,5;1.300;1 400\ngrass;100;200,25;300\n",
    "quoted": 'class,500,600,"1,700"\n"soil","1,200.5","1,300",1400\n grass ,100,200.25,3e2\n',
    "units": "# exported\n\tClass\t0.5 µm\t0.6 µm\t1.7 µm\n"
    "0\tsoil\t1200.5\t1300\t1400\n1\tgrass\t100\t200.25\t300\n",
    "columns": "Wavelength,soil,grass,note\nnm,-,-,\n500,1200.5,100,ok\n600,1300,200.25,\n1700,1400,300,\n",
    "numbered": "class,level_2,500,600,1700,id\nsoil,1,1200.5,1300,1400,7\ngrass,2,100,200.25,300,8\n",
    "pasted": "```csv\nsep=,\nclass,500,600,1 700,\nsoil,1200.5,1300,1400\n"
    "class,500,600,1 700,\ngrass,100,200.25,300,\n```\n",
    "names": "name,500,600,1700\nsoil,1200.5,1300,1400\ngrass,100,200.25,300\n",
}


def load(tmp_path, text, **options):
    (tmp_path / "library.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_library(tmp_path / "library.csv", **options)


def bands(centres, fwhm=None, **fields):
    return Metadata(1, 1, "int16", [Band(wavelength=each, fwhm=fwhm, **fields) for each in centres])


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    library = load(tmp_path, TABLES[form])
    assert library.spectra.tolist() == SPECTRA and list(library.classes) == ["soil", "grass"]
    assert library.wavelengths == pytest.approx([0.5, 0.6, 1.7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class;500;600\nsoil;1.200;1.300\n", r"line 2.*'1.200' may have a decimal or a thousands mark"),
        ("class,500,600\nsoil,1,about 2\n", r"line 2, column '600': 'about 2' is not a number"),
        ("class,500,600\nsoil,0,5,0,6\n", "line 2: 5 cells under a header of 3"),
        ("class,500,600\nsoil,1,2\n,3,4\n", "spectrum 2 of library.csv has no class"),
        ("soil,500,700,600\ngrass,1,2,3\n", "not a header of wavelengths"),
        ("site,kind,500,600\nx,y,1,2\n", "`field` with one of: site, kind"),
        ("class,500,600\nGewässer,1,2\n".encode("cp1252"), "not UTF-8"),
        ("class,4OO,500,600\nsoil,1,2,3\n", "column 2 holds numbers, but its header '4OO' is no"),
        ("class,#REF!,500,600\nsoil,1,2,3\n", "'#REF!' is no wavelength"),
        ("class,Infinity,500,600\nsoil,1,2,3\n", "'Infinity' is no wavelength"),
        ("class,,500,600\nsoil,1,2,3\n", "'' is no wavelength"),
        ("class,400,500,~600\nsoil,1,2,3\ntree,1,2,\n", "'~600' is no wavelength"),
        ("", "holds no table"),
        ("class,500,600\n\nsoil,1\n", "line 3: 2 cells under a header of 3"),
        ("class;500;600\nsoil;0.5;0,6\n", "'0,6' is not a number, or not written like the others"),
        ("wl,soil,tree\n500,1.2.3,1\n", "column 'soil': '1.2.3' is not a number"),
        ("class,500,600\nsoil,1,2\ntree,3,4\nTotal,4,6\n", "line 4: a total is no spectrum"),
        ("class,500,600\nclass,500,600\n", "holds no spectra"),
        ("wl,soil\nwl,soil\n", "holds no spectra"),
        pytest.param("1," * 9000 + "\n1,1" * 9000, "limit of 64,000,000 cells", id="padding"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(HsiAeError, match=message):
        load(tmp_path, text)


def test_spellings_of_a_class_and_numbered_columns_are_one_class(tmp_path):
    assert list(load(tmp_path, "class,500,600\nBare soil,1,2\nbare  SOIL,3,4\n").classes) == ["Bare soil"] * 2
    assert list(load(tmp_path, "wl,soil,soil.1,tree 2\n500,1,2,3\n600,1,2,3\n").classes) == [
        "soil",
        "soil",
        "tree",
    ]


@given(
    st.lists(st.floats(0, 9000).map(lambda value: round(value, 2)), min_size=2, max_size=6),
    st.sampled_from(";\t"),
)
def test_decimal_commas_give_the_numbers_that_were_written(tmp_path_factory, values, delimiter):
    rows = [
        ["class", *range(400, 400 + len(values))],
        ["soil", *(f"{each:.2f}".replace(".", ",") for each in values)],
    ]
    text = "\n".join(delimiter.join(map(str, row)) for row in rows)
    assert load(tmp_path_factory.mktemp("table"), text).spectra.tolist() == [values]


@pytest.fixture
def sli(tmp_path):
    (tmp_path / "lib.sli").write_bytes(bytes(8) + np.array(SPECTRA, ">f4").tobytes())
    (tmp_path / "lib.hdr").write_text(
        "ENVI\nsamples = 3\nlines = 2\nbands = 1\nfile type = ENVI Spectral Library\ndata type = 4\n"
        "byte order = 1\nheader offset = 8\nwavelength = {500, 600, 700}\nbbl = {1, 0, 1}\n"
        "reflectance scale factor = 10000\nspectra names = {first one,\n second}\n"
    )
    return tmp_path / "lib.sli"


def test_an_envi_library_takes_its_classes_from_a_sorted_table_beside_it(sli):
    assert list(read_library(sli.with_suffix(".hdr")).classes) == ["first one", "second"]
    sli.with_suffix(".csv").write_text(
        "spectra names,level_1,level_2\nsecond,plant,grass\nfirst one,bare,sand\n"
    )
    library = read_library(sli)
    assert list(library.classes) == ["bare", "plant"] and library.factor == 10_000
    np.testing.assert_array_equal(library.spectra, np.where([1, 0, 1], SPECTRA, np.nan))
    assert list(read_library(sli, "Level 2").classes) == ["sand", "grass"]


def test_a_table_that_lacks_a_spectrum_or_gives_it_two_classes_is_refused(sli):
    for rows in ("second,plant\nthird,bare", "second,plant\nfirst one,bare\nfirst one,roof"):
        sli.with_suffix(".csv").write_text(f"name,class\n{rows}")
        with pytest.raises(HsiAeError, match="one class to the spectrum 'first one'"):
            read_library(sli)


def test_a_library_lists_the_files_that_were_read(sli):
    assert read_library(sli).files == (str(sli), str(sli.with_suffix(".hdr")))
    sli.with_suffix(".csv").write_text("class\nbare\nplant\n")
    assert read_library(sli).files[2:] == (str(sli.with_suffix(".csv")),)


@pytest.mark.parametrize("named", ["lib.sli", "lib.hdr"])
def test_a_signed_url_of_a_library_keeps_its_query_for_the_side_files(sli, named):
    folder = sli.parent / "private"
    folder.mkdir()
    for file in (sli, sli.with_suffix(".hdr")):
        file.rename(folder / file.name)
    (folder / "lib.csv").write_text("class\nbare\nplant\n")
    with serve(sli.parent) as server:
        library = read_library(f"{server.url}/private/{named}?sig=SECRET")
    assert list(library.classes) == ["bare", "plant"] and library.spectra[1, 2] == 300
    assert library.files == tuple(
        f"{server.url}/private/lib.{end}?sig=SECRET" for end in ("sli", "hdr", "csv")
    )


def test_a_library_is_read_from_an_open_file_or_taken_as_it_is(tmp_path):
    (tmp_path / "a.csv").write_bytes(TABLES["excel"].encode())
    with (tmp_path / "a.csv").open("rb") as file:
        library = read_library(file)
    assert library.spectra.tolist() == SPECTRA
    assert read_library(library) is library


def test_messages_name_the_field_as_the_caller_does(tmp_path, sli):
    with pytest.raises(HsiAeError, match="pass `library_field` with one of: site, kind"):
        load(tmp_path, "site,kind,500,600\nx,y,1,2\n", argument="library_field")
    with pytest.raises(HsiAeError, match=r"`library_field` names a column of lib\.csv"):
        read_library(sli, "kind", argument="library_field")


def test_pandas_is_imported_only_for_a_table(sli):
    script = (
        "import sys; from stac_hsi_ae.maps.reference import labels, library\n"
        f"print(len(library.read_library({str(sli)!r}).classes), 'pandas' in sys.modules)"
    )
    assert run_python("-c", script).stdout.split() == ["2", "False"]


def test_a_short_envi_library_is_refused(sli):
    sli.write_bytes(sli.read_bytes()[:-1])
    with pytest.raises(HsiAeError, match="holds 31 bytes but its header describes 32"):
        read_library(sli)


def test_real_libraries_are_read(shared):
    envi = read_library(shared / "data/speclib-berlin/library_berlin.sli")
    table = read_library(shared / "data/berlin-unmixing/library.csv")
    assert list(envi.classes) == list(table.classes)
    assert envi.spectra == pytest.approx(table.spectra, abs=0.01)
    assert read_library(shared / "data/speclib-roberts-urban/roberts2017_urban.sli").spectra.shape == (
        3725,
        224,
    )
    assert set(read_library(shared / "data/emit-envi/basic_endmember_library.csv").classes) == {
        "SOIL",
        "PV",
        "NPV",
    }


def test_resampling_interpolates_and_skips_gaps_and_ends():
    given = np.r_[np.arange(0.4, 0.605, 0.01), np.arange(0.9, 1.005, 0.01)][::-1]
    found = resample(
        Library(100 * given[None], np.array(["a"]), given), bands([0.3, 0.455, 0.75, 0.903, 1.2])
    )
    assert found[0] == pytest.approx([np.nan, 45.5, np.nan, 90.3, np.nan], nan_ok=True)


def test_a_broad_band_averages_a_fine_library():
    given = np.arange(0.4, 0.8, 0.001)
    spike = np.where(np.abs(given - 0.6) < 0.0005, 100.0, 0)
    (found,) = resample(Library(spike[None], np.array(["a"]), given), bands([0.6], fwhm=0.05))
    assert found == pytest.approx(100 / (50 * 1.0645), rel=0.01)


def test_bands_that_cannot_be_matched_are_refused():
    library = Library(np.ones((1, 3)), np.array(["a"]), np.array([8.0, 9, 10]))
    with pytest.raises(HsiAeError, match="8000 to 10000 nm"):
        resample(library, bands([0.5, 0.6]))
    with pytest.raises(HsiAeError, match="the scene states no wavelengths"):
        resample(library, bands([None, None]))


def test_a_library_may_be_in_physical_or_stored_units_and_else_needs_a_scale():
    library, pixels = Library(np.array([[2000.0, 3000]]), np.array(["a"])), np.array([[0.2, 0.3]])
    scaled, plain = bands([0.5, 0.6], scale=1e-4), bands([0.5, 0.6])

    def convert(each, meta, scale=None):
        return in_scene_units(each, each.spectra, meta, [0, 1], pixels, scale)

    assert convert(library, scaled) == pytest.approx(pixels)
    assert convert(replace(library, spectra=pixels), scaled) == pytest.approx(pixels)
    assert convert(replace(library, factor=10_000), plain) == pytest.approx(pixels)
    assert convert(library, plain, 1e-4) == pytest.approx(pixels)
    with pytest.raises(HsiAeError, match=r"`library_scale` .* probably 0.0001"):
        convert(library, plain)


def table_of(spectra, classes, in_columns=False):
    rows = [["wavelength" if in_columns else "class", *(1000 * fields.WAVELENGTHS).round()]]
    rows += [[name, *np.round(values, 4)] for name, values in zip(classes, spectra, strict=True)]
    return "".join(
        ",".join(map(str, row)) + "\n" for row in (zip(*rows, strict=True) if in_columns else rows)
    )


FRACTIONS = fields.SPECTRA / 1e4
CLEAR_LAKE = 0.001 + 0.004 * np.exp(-(((fields.WAVELENGTHS - 0.55) / 0.1) ** 2))


@pytest.mark.parametrize(
    ("name", "row", "in_columns", "message"),
    [
        ("Sum:", FRACTIONS[0], False, "line 6: a total is no spectrum; remove 'Sum:'"),
        ("Grand Total", FRACTIONS[0], True, "column 6: a total"),
        ("soil Average", FRACTIONS[2], False, "line 6: a mean"),
        ("std", FRACTIONS.std(axis=0), False, "line 6: a statistic"),
        ("Yhteensä", FRACTIONS.sum(axis=0), False, "line 6: a total is no spectrum; remove 'Yhteensä'"),
        ("all", FRACTIONS.mean(axis=0).round(3), True, "column 6: a mean"),
        ("sand", 100 * FRACTIONS[2], False, r"line 6 \('sand'\): values around 4\d.* another scale"),
        ("lake", 1000 * CLEAR_LAKE, True, r"column 6 \('lake'\): .* another scale"),
        ("sand", FRACTIONS[2] * 1e4, False, r"line 6 \('sand'\)"),
    ],
)
def test_a_row_that_is_no_spectrum_like_the_others_is_named(tmp_path, name, row, in_columns, message):
    with pytest.raises(HsiAeError, match=message):
        load(tmp_path, table_of([*FRACTIONS, row], [*fields.NAMES, name], in_columns))


NANOMETRES = 1000 * fields.WAVELENGTHS
# Both are brightest in the first third of the bands, as water is.
GRASS = np.where(NANOMETRES < 700, 0.05, 0.45 - NANOMETRES / 1e4 * (NANOMETRES > 800))
GREY_ROOF = 0.27 - NANOMETRES / 4e4


@pytest.mark.parametrize(("usual", "odd"), [(1, 100), (1, 1e4), (100, 1), (100, 1e4), (1e4, 100)])
@pytest.mark.parametrize("row", range(3))
def test_one_spectrum_of_three_on_another_scale_is_refused(tmp_path, usual, odd, row):
    names = ["grass", "roof", "soil"]
    spectra = [GRASS, GREY_ROOF, FRACTIONS[2]] * np.where(np.arange(3) == row, odd, usual)[:, None]
    with pytest.raises(HsiAeError, match=rf"line {row + 2} \('{names[row]}'\): .* another scale"):
        load(tmp_path, table_of(spectra, names))


def test_water_in_percent_does_not_hide_a_fraction(tmp_path):
    with pytest.raises(HsiAeError, match=r"line 2 \('grass'\)"):
        load(tmp_path, table_of([GRASS, 1000 * CLEAR_LAKE, 100 * GREY_ROOF], ["grass", "lake", "roof"]))
    with pytest.raises(HsiAeError, match=r"line 4 \('roof'\)"):
        load(tmp_path, table_of([200 * GRASS, 1000 * CLEAR_LAKE, GREY_ROOF], ["grass", "lake", "roof"]))
    with pytest.raises(HsiAeError, match=r"line 3 \('lake'\)"):
        load(tmp_path, table_of([GRASS, 1000 * CLEAR_LAKE], ["grass", "lake"]))


def test_a_total_is_found_among_the_rows_and_above_a_mean(tmp_path):
    total, mean = FRACTIONS.sum(axis=0), FRACTIONS.mean(axis=0)
    with pytest.raises(HsiAeError, match="line 4: a total"):
        load(tmp_path, table_of([*FRACTIONS[:2], total, *FRACTIONS[2:]], "abcde"))
    with pytest.raises(HsiAeError, match="line 6: a total"):
        load(tmp_path, table_of([*FRACTIONS, total, mean], "abcdef"))


def test_what_may_be_a_black_surface_gets_a_warning_and_gases_may_differ(tmp_path, caplog):
    load(tmp_path, table_of(FRACTIONS * [[200], [200], [3], [200]], fields.NAMES))
    assert "line 4 ('soil'): values around 1." in caplog.text
    (tmp_path / "gases.csv").write_text(table_of(FRACTIONS[:2] * [[1], [1e4]], ["CO2", "CH4"]))
    assert len(read_library(tmp_path / "gases.csv", is_absorption=True).spectra) == 2


@pytest.mark.parametrize("scale", [1, 100, 10_000])
def test_dark_water_shade_and_means_of_classes_are_sound(tmp_path, caplog, scale):
    spectra = [CLEAR_LAKE, 5 * CLEAR_LAKE, 0 * CLEAR_LAKE + 0.001, 2 * FRACTIONS[1], FRACTIONS[2]]
    names = ["lake", "summer lake", "shade", "roof mean", "soil mean"]
    assert list(load(tmp_path, table_of(scale * np.array(spectra), names)).classes) == names
    assert not caplog.text
