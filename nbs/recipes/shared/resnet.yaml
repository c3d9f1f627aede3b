# The papers' rivals are ResNets that are trained with SGD, a padded crop and a flip.
include: [shared/from-scratch.yaml]
rules:
  - source: the rivals' usual network for CIFAR-100
    set: {backbone: resnet32, label_smoothing: 0}
  - when: {scale: paper}
    source: UCIR's schedule, which most of the rivals share
    set:
      optimizer: sgd
      epochs: 160
      batch_size: 128
      lr: 0.1
      lr_drops: [0.5, 0.75] # at epochs 80 and 120
      warmup_epochs: 0
      weight_decay: 5e-4
      randaugment: 0
      mixup: 0
      repeats: 1
      label_smoothing: 0
