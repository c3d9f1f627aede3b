include: [shared/lpa.yaml]
rules:
  - when: {scale: paper, backbone: [resnet18, resnet32]}
    source: UCIR's schedule, as for the other ResNets
    set:
      loss: softmax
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
