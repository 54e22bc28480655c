site_name: Lamina
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: plugins/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The system's, so that a page fetches nothing.
  features: [content.code.copy, navigation.footer, navigation.tabs, toc.follow]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight:
      extend_pygments_lang: [{ name: py, lang: python }]
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [docs/plugins/commands.py, docs/plugins/keras_layers.py, docs/plugins/onnx_operators.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/plugins/docstrings.py]
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            heading_level: 3
            group_by_category: false
            line_length: 80
            members: false # A page lists the members that are public.
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - start/install.md
      - start/tutorial.md
  - From your own file:
      - guides/default-models.md
      - guides/command-line.md
      - guides/forecasts.md
      - guides/anomalies.md
      - guides/data.md
      - guides/text.md
      - guides/evaluation.md
      - guides/report.md
      - guides/scikit-learn.md
  - Your own networks:
      - guides/networks.md
      - guides/training.md
      - guides/sequences.md
      - guides/transformers.md
      - guides/autoencoders.md
      - guides/your-own-parts.md
      - guides/gpu.md
      - guides/cluster.md
  - Existing models:
      - guides/pretrained.md
      - importing/onnx.md
      - importing/keras.md
      - importing/pytorch.md
      - DL4J:
          - dl4j/index.md
          - dl4j/differences.md
          - dl4j/classes.md
      - guides/transfer-learning.md
  - Deployment:
      - deployment/predicting.md
      - deployment/int8.md
      - deployment/serving.md
      - deployment/onnx.md
      - deployment/file-format.md
  - Reference:
      - API:
          - reference/api/networks.md
          - reference/api/layers.md
          - reference/api/functions.md
          - reference/api/training.md
          - reference/api/data.md
          - reference/api/evaluation.md
          - reference/api/scikit-learn.md
          - reference/api/runtime.md
          - reference/api/bases.md
      - reference/commands.md
      - Side by side:
          - reference/activations-and-losses.md
          - reference/updaters.md
          - reference/regularization.md
          - reference/layers-spatial.md
          - reference/layers-catalogue.md
  - Speed:
      - speed/performance.md
      - speed/jobs.md
      - speed/profiling.md
      - speed/threads.md
      - speed/workspaces.md
  - Contributing:
      - contributing/architecture.md
      - contributing/kernels.md
      - contributing/testing.md
