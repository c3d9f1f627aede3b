include: [replay.yaml]
rules:
  - when: {scale: paper}
    source: the UCIR authors' code
    set: {initial_scale: 1, memory_per_class: 20}
