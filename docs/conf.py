"""Sphinx settings."""

import os
from importlib.metadata import version as installed_version

from sphinx_gallery.sorting import ExplicitOrder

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
html_sidebars = {page: [] for page in ("index", "start", "benchmarks", "papers", "contributing")}
myst_heading_anchors = 2
myst_enable_extensions = ["dollarmath"]

autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False

EXAMPLES = [  # in the order of the guide
    *("quickstart", "screen_folder", "bundled_detector", "published_detector"),
    *("messy_folder", "audit_corpus", "layer_sweep", "altered_copies"),
    *("study", "finetuning", "spectrogram_maps"),
    *("explain_clip", "scan_recording", "locate_passages"),
    *("evaluation", "cross_corpus", "sasv_cascade", "export_onnx", "grid_search", "scaling"),
]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py$",
    "ignore_pattern": "benchmarks|recipes",
    "within_subsection_order": ExplicitOrder([*(f"{name}.py" for name in EXAMPLES), "*"]),
    "download_all_examples": False,
}
