from stac_hsi_ae.cli import main

main(prog_name="stac-hsi-ae")
