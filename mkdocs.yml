site_name: supersuit_next
site_description: PettingZoo environments, parallel or turn-based, as one fast Gymnasium vector environment.
use_directory_urls: false # so that the built pages link to each other without a server

nav:
  - Getting started:
      - Install and first games: index.md
      - rows.md
      - tutorials.md
      - migration.md
  - How to train:
      - sb3.md
      - trainers.md
      - torchrl.md
      - teams.md
      - turn-based.md
      - policies.md
      - state-and-masks.md
      - wrappers.md
      - evaluation.md
  - How to run envs:
      - own-envs.md
      - copies.md
      - seeding.md
      - errors.md
      - resuming.md
      - batched.md
      - simulators.md
      - direct-drive.md
      - ray.md
  - Reference:
      - api.md
      - infos.md
      - workers.md
      - formats.md
      - performance.md
      - Changelog: changelog.md
  - Development:
      - tour.md
      - Contributing: contributing.md

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

watch: [supersuit_next, CONTRIBUTING.md, CHANGELOG.md]

theme:
  name: material
  font: false # the reader's own fonts: the pages fetch nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [extra.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/api_extension.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
