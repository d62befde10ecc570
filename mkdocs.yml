site_name: mops_ppl
site_description: Model-based Optimistic Posterior Sampling on PyMC and ArviZ

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: index.md
  - The posterior:
      - concepts.md
      - priors.md
      - samplers.md
      - generators.md
  - Model classes:
      - classes.md
      - linear-classes.md
      - factored-classes.md
      - control-classes.md
      - own-class.md
  - Reading results:
      - diagnostics.md
      - plots.md
      - theory.md
  - Tools:
      - command-line.md
      - logged-data.md
      - sweeps.md
      - service.md
      - file-formats.md
  - Reference:
      - benchmarks.md
      - api.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}  # our annotations carry the types
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
  - toc: {permalink: true}

extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-mml-chtml.min.js
