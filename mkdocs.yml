site_name: visionkit
theme: {name: readthedocs, highlightjs: false}
strict: true
validation: {anchors: warn, omitted_files: warn}
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/doctests.py]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
exclude_docs: "*.py*"
nav:
  - index.md
  - Train: [data.md, training.md, lightning.md, fine-tuning.md, sweeps.md, extending.md]
  - Use: [prediction.md, counting.md, saliency.md, export.md, library.md]
  - Measure: [scores.md, studies.md, results.md, speed.md]
  - Look up: [config.md, api.md, papers.md, development.md]
