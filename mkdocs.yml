# `make docs` builds the manual into build/site.
site_name: tensorlib
site_description: NumPy-like tensors that are fast and safe to reshape, exchange, save and load
site_dir: build/site
use_directory_urls: false  # so that the pages also open without a server
strict: true

# It makes index.md, changelog.md and the pages under examples/ from files outside docs/.
hooks: [docs/site/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /examples/

nav:
  - Home: index.md
  - Tensors:
      - Views and copies: views-and-copies.md
      - Indexing: indexing.md
      - Math: math.md
      - Random numbers: random.md
      - Sharing with other libraries: exchange.md
      - Recipes for other libraries: libraries.md
  - Files:
      - Saving and loading: files.md
      - Large files: large-files.md
      - Other formats: other-formats.md
      - CSV files: csv.md
      - Object stores and Dask: scaling-out.md
      - The command: command.md
  - Training:
      - Checkpoints: checkpoints.md
      - Distributed checkpoints: distributed.md
      - Batches: batches.md
      - Ragged rows: ragged.md
      - Datasets: datasets.md
      - Worker processes: processes.md
  - Look up:
      - Reference: reference.md
      - Benchmarks: benchmarks.md
      - Changelog: changelog.md
  - Internals:
      - The .tl format: format.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the system's fonts, so that nothing is fetched from another host
  icon:
    logo: material/cube-outline
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [site/style.css]

plugins:
  - search:
      # Also at dots and brackets, so that "save_async" finds "tl.save_async(state)".
      separator: '[\s\-,.:=()\[\]"]+'

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
