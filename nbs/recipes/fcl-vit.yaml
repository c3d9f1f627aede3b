include: [shared/pretrained.yaml]
rules:
  - when: {scale: paper}
    source: the FCL-ViT paper, with the Fisher information as it is defined
    set: {epochs: 100, batch_size: 128, fisher: raw, fisher_samples: none}
  - when: {scale: paper}
    source: the RanPAC paper, for the prediction without a task
    set: {random_features: 10000, ridge: holdout}
