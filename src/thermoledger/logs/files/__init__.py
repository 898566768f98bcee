"""Opens files and archives, and cuts their bytes into lines."""
