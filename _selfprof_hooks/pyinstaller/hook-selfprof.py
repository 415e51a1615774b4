"""The HTML report's page, style and scripts go into a frozen program too."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("selfprof._reports")
excludedimports = ["IPython"]  # only the magics import it, and it would bring half of PyPI along
