"""The exceptions by which rasterio reports a failure of GDAL or PROJ."""

# rasterio.warp and rasterio.shutil raise subclasses of CPLE_BaseError, which derives from Exception alone and
# has no public name. This is the only module that imports a private name of rasterio.
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

GDAL_ERRORS: tuple[type[Exception], type[Exception]] = (RasterioError, CPLE_BaseError)
