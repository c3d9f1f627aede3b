include: [replay.yaml]
rules:
  - when: {scale: paper}
    source: the WA paper, but for the weight decay, which is our choice
    set:
      epochs: 250
      batch_size: 32
      lr_drops: [0.4, 0.6, 0.8] # at epochs 100, 150 and 200
      weight_decay: 2e-4
