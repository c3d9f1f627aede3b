include: [replay.yaml]
rules:
  - when: {scale: paper}
    source: the CCIL authors' code
    set:
      epochs: 120
      batch_size: 200 # their 100 new images and 100 exemplars
      later_lr_factor: 0.1
      lr_drops: none # the rate follows a cosine
      self_distill_epochs: 70
      initial_scale: 1
