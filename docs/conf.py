"""Sphinx settings."""

import os
from importlib.metadata import version as installed_version

os.environ["TQDM_DISABLE"] = "1"

project = "iwax"
copyright = "2027, the iwax developers"
version = release = installed_version("iwax")

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
html_theme = "pydata_sphinx_theme"
html_sidebars = {"*": []}
myst_heading_anchors = 2

autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py$",
    "ignore_pattern": "benchmarks",
    "download_all_examples": False,
}
