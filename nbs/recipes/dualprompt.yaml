include: [shared/tuned.yaml]
rules:
  - when: {scale: paper}
    source: PILOT's configuration for CIFAR-100
    set: {epochs: 5, batch_size: 24, lr: 1e-3, lr_drops: []}
