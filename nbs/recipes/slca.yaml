include: [shared/tuned.yaml]
rules:
  - source: ours
    set: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4, align_epochs: 30}
  - when: {scale: paper}
    source: PILOT's configuration for CIFAR-100
    set: {epochs: 20, batch_size: 64, lr_drops: [0.9], align_epochs: 3}
