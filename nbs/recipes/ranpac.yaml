include: [shared/pretrained.yaml]
rules:
  - when: {scale: paper}
    source: the RanPAC paper
    set: {random_features: 10000, ridge: holdout, epochs: 20}
  - when: {data: digits}
    source: ours, since digits must not be mirrored
    set: {flip: false}
