site_name: rtsim
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
nav:
  - Home: index.md
  - tutorial.md
  - Models and data: [models.md, importing.md, loops.md, files.md]
  - Learning from data: [training.md, fitting.md, filtering.md]
  - What it does: [simulation.md, sampling.md, attractors.md, gpu.md, embedding.md, pictures.md]
  - Whether it is stable: [stability.md, estimates.md, proofs.md, regions.md, rare-events.md, sweeps.md]
  - Whether it is minimal: [realization.md, reduction.md]
  - Look-up: [reference.md, command-line.md, limits.md, promises.md, performance.md]
  - Development: [architecture.md, testing.md]
