"""GeoTIFF and the other rasters that GDAL reads and writes."""
