include: [shared/pretrained.yaml]
rules:
  - when: {scale: paper}
    source: the LayUP paper, which chooses the penalty on each task's images
    set: {ridge: holdout}
