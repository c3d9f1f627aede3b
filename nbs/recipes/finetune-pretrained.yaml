include: [shared/tuned.yaml]
rules:
  - source: ours
    set: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4}
  - when: {scale: paper}
    source: SLCA's schedule, which also trains the whole network
    set: {epochs: 20, batch_size: 64, lr_drops: [0.9]}
