include: [shared/tuned.yaml]
rules:
  - when: {scale: paper}
    source: PILOT's configuration for CIFAR-100
    set: {epochs: 20, batch_size: 128, lr: 1e-3}
