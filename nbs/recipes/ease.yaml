include: [shared/tuned.yaml]
rules:
  - source: ours
    set: {optimizer: sgd, lr: 0.025, weight_decay: 5e-4}
  - when: {scale: paper}
    source: PILOT's configuration for CIFAR-100
    set: {epochs: 20, batch_size: 48}
