include: [shared/tuned.yaml]
rules:
  - source: ours
    set: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4, align_epochs: 30}
  - when: {scale: paper}
    source: PILOT's configuration for CIFAR-100
    set: {epochs: 20, batch_size: 64, lr_drops: [0.9], align_epochs: 3}
  - when: {scale: small, backbone: facebook/dinov2-small}
    source: ours, chosen on validation images, since SGD at the paper's rate wrecks DINOv2's features
    set: {optimizer: adamw, lr: 5e-3, backbone_rate: 1e-3}
