# `make docs` copies the manual, and the files that it links to, into build/manual first.
site_name: jaxtrain-nb
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
