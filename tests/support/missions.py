"""Small deliveries in the layouts of PRISMA and AVIRIS, and rasters of geolocation."""

import h5py
import numpy as np

from tests.support.scenes import counts, write_envi

ROWS, COLUMNS = 20, 24
# Each detector's centres in nanometres as PRISMA stores them: falling, overlapping, and 0 for a band not in use.
PRISMA_CENTRES = {"Vnir": [0, 0, 975, 800, 600, 410], "Swir": [2490, 2000, 1500, 945, 0]}
CLASSIC_LINE = "f180522t01p00r07rdn_e"


def positions(rows=ROWS, columns=COLUMNS, west=20.0):
    """The longitudes and latitudes of a slanted swath."""
    row, column = np.indices((rows, columns))
    return np.stack([west + 3e-4 * column + 1e-4 * row, 30 - 3e-4 * row + 1e-4 * column])


def lookup_table(rows=ROWS, columns=COLUMNS):
    """The samples and lines of a turned swath, with an empty corner and some cells filled from a neighbour."""
    row, column = np.indices((rows, columns))
    table = np.rint([1 + 0.9 * column + 0.3 * row, columns + 0.9 * row - 0.3 * column]).astype("int32")
    table[:, row + column < 5] = 0
    table[:, ::3, ::5] *= -1
    return table


def angles(rows=ROWS, columns=COLUMNS):
    """The ten bands of JPL's OBS."""
    middles = np.array([19_000, 100, 8, 140, 30, 35, 10, 180, 0.8, 18.5])[:, None, None]
    return middles * np.random.default_rng(0).uniform(0.9, 1.1, (10, rows, columns))


def write_raster(path, samples, more=""):
    """Write an ENVI file whose header has its whole name, as JPL's have."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_envi(path, samples, more, interleave="bip", big=True, header=path.with_name(f"{path.name}.hdr"))
    return path


def write_classic(folder, mark="."):
    """Write a flight line of 20 bands without wavelengths, and give its image. ``mark`` goes before "gain"."""
    image = write_raster(folder / f"{CLASSIC_LINE}_sc01_ort_img", counts(20, ROWS, COLUMNS))
    for end, samples in {"ort_glt": lookup_table(), "ort_igm": positions(), "obs_ort": angles()}.items():
        write_raster(folder / f"{CLASSIC_LINE}_{end}", samples)
    gains = [f"{300 if band <= 10 else 600}.0\t{band}\r\n" for band in range(1, 21)]
    (folder / f"{CLASSIC_LINE}{mark}gain").write_text("".join(gains))
    centres = [f"  {300 + 100 * band}.5  9.5  0.1  0.1  {band}\n" for band in range(1, 21)]
    (folder / f"{CLASSIC_LINE}{mark}spc").write_text("".join(centres))
    (folder / f"{CLASSIC_LINE}_lonlat_eph").write_bytes(bytes(48))
    return image


def write_prisma(path, level, **storing):
    """Write a product, and give its cubes as (band, row, column) by detector. ``storing`` goes to h5py."""
    samples = counts(11, ROWS, COLUMNS).astype("uint16")
    cubes = {"Vnir": samples[:6], "Swir": samples[6:]}
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["Product_StartTime"] = np.bytes_("2020-05-24T10:37:04.5")
        swaths = file.create_group("HDFEOS/SWATHS")
        for number, (detector, cube) in enumerate(cubes.items(), 1):
            centres = np.array(PRISMA_CENTRES[detector], "float32")
            file.attrs.update({f"List_Cw_{detector}": centres, f"List_Fwhm_{detector}": centres / 100})
            if level == "L1":
                file.attrs.update({f"ScaleFactor_{detector}": 100.0 * number, f"Offset_{detector}": 0.5})
            else:
                file.attrs.update({f"L2Scale{detector}Min": 0.25, f"L2Scale{detector}Max": 0.25 + number})
            name = f"Data Fields/{detector.upper()}_Cube"
            swaths.create_dataset(f"PRS_{level}_HCO/{name}", data=cube.transpose(1, 0, 2), **storing)
            if level == "L1":
                swaths[f"PRS_L1_HRC/{name}"] = cube.transpose(1, 0, 2) + 1
        swaths[f"PRS_{level}_HCO/Data Fields/VNIR_PIXEL_ERR_MATRIX"] = np.zeros((ROWS, 6, COLUMNS), "uint8")
        swaths[f"PRS_{level}_PCO/Data Fields/Cube"] = np.ones((2 * ROWS, 2 * COLUMNS), "uint16")
        # The other swaths lie elsewhere, so that a test can tell whose positions were taken.
        wests = {"HCO_VNIR": 20, "HCO_SWIR": 20, "HRC_VNIR": 21, "HRC_SWIR": 22}
        for key, west in (wests if level == "L1" else {"COT": 23, "HCO": 20}).items():
            for name, values in zip(("Longitude", "Latitude"), positions(west=west), strict=True):
                swaths[f"PRS_{level}_{key[:3]}/Geolocation Fields/{name}{key[3:]}"] = values.astype("float32")
        if level == "L2D":
            corners = {"UL": (545022.75, 2501422.5), "LR": (545022.75 + 30 * 23, 2501422.5 - 30 * 19)}
            file.attrs["Epsg_Code"] = np.uint32(32642)
            for corner, (east, north) in corners.items():
                file.attrs[f"Product_{corner}corner_easting"] = np.float32(east)
                file.attrs[f"Product_{corner}corner_northing"] = np.float32(north)
    return cubes
