include: [dytox+.yaml]
rules:
  - when: {scale: [small, paper]}
    source: the DyTox paper, where these are what DyTox+ adds
    set: {mixup: 0, label_smoothing: 0}
