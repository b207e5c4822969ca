"""The manual as a site. Its source is the whole checkout, so that links work there and in a file browser alike."""

import qnngp_pl

project = "qnngp_pl"
release = qnngp_pl.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*", "experiments/README.md", "experiments/*/README.md"]
html_theme = "furo"
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300
napoleon_use_ivar = True
autodoc_member_order = "bysource"
autodoc_typehints = "description"
highlight_language = "text"
