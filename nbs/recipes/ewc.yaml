# EWC's paper has no schedule for CIFAR-100.
include: [shared/resnet.yaml]
rules:
  - when: {scale: paper}
    source: the definition of the Fisher information, which is over all of a task's images
    set: {fisher_samples: none}
