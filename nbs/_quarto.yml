project:
  type: website
  output-dir: _docs

website:
  title: vitcl
  page-navigation: true
  search:
    location: navbar
    type: overlay
  navbar:
    background: light
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - section: Start
        contents:
          - { text: What vitcl is, href: index.ipynb }
          - reading.ipynb
      - { section: Course, contents: "course/*.ipynb" }
      - section: Guides
        contents:
          - guides/first_run.md
          - guides/batches.md
          - guides/studies.md
          - guides/own_parts.ipynb
          - guides/add_a_method.ipynb
          - guides/plain_pytorch.ipynb
          - guides/paper_scale.md
          - guides/pretrained.md
          - guides/own_images.ipynb
          - guides/layouts.ipynb
          - guides/choosing.md
          - guides/a_year.ipynb
          - guides/serving.md
      - section: Methods
        contents:
          - { section: From scratch, contents: "methods/scratch/*" }
          - { section: On a frozen backbone, contents: "methods/frozen/*" }
          - { section: Tuning a pretrained ViT, contents: "methods/tuned/*" }
          - { section: Layers, contents: "layers/*" }
          - { section: Models, contents: "models/*" }
          - { section: Against forgetting, contents: "retention/*" }
          - { section: Analysis, contents: "analysis/*" }
      - { section: Results, contents: [auto: "results/*.ipynb", auto: "executed/*.ipynb"] }
      - section: Reference
        contents:
          - reference/01_api.ipynb
          - reference/02_settings.ipynb
          - reference/03_commands.ipynb
          - reference/formats.md
          - reference/limits.md
          - reference/papers.md
          - reference/departures.md
          - contributing.md
      - section: Internals
        contents:
          - { section: Foundations, contents: "/0*.ipynb" }
          - { section: System, contents: "system/*" }
          - { section: Data, contents: "data/*.ipynb" }
          - { section: Reading data, contents: "data/sources/*.ipynb" }
          - { section: Training, contents: "training/*" }
          - { section: What methods share, contents: [auto: "methods/core/*", auto: "methods/*.ipynb"] }
          - { section: The learner, contents: "learner/*" }
          - { section: Runs, contents: "runs/*" }
          - { section: Studies, contents: "studies/*" }
          - { section: Reports, contents: "reports/*" }
          - { section: Benchmarks, contents: "bench/*" }
          - { section: Command line, contents: "cli/*" }
          - { section: Experiment notebooks, contents: "experiments/*.ipynb" }
          - { section: Making this book, contents: "book/*" }

format:
  html:
    toc: true
    css: site.css
    html-math-method: mathml # needs no network
    filters: [math.lua]
    grid:
      body-width: 920px # for a line of 120 characters
    mermaid:
      theme: neutral
