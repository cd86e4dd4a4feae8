"""The public functions: where scenes, models, the codec and catalogues meet."""
