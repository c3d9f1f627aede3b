include: [replay.yaml]
rules:
  - when: {scale: paper}
    source: the FOSTER authors' code
    set:
      epochs: 200
      later_epochs_factor: 0.85 # 170 epochs of boosting
      compression_epochs_factor: 0.765 # and 130 of compression
      lr_drops: none # the rate follows a cosine
