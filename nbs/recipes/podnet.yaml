include: [replay.yaml]
rules:
  - source: ours
    set: {finetune_lr: 2e-3}
  - when: {scale: paper}
    source: the PODNet authors' code
    set:
      initial_scale: 1
      memory_per_class: 20
      lr_drops: none # the rate follows a cosine
      finetune_epochs: 20
      finetune_lr: 0.05
