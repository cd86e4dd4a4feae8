"""One product: its format, its reader and its writer."""
