title: Methods on one pretrained backbone
description: >-
  Prompts, adapters, slow fine-tuning and closed-form classifiers beside FCL-ViT, on the same backbone and images, with
  no exemplars. Plain fine-tuning and joint training are the lower and the upper bound.
settings:
  data: cifar100
  split: B10-10
  train_per_class: 100
grid:
  class_order: [1]
  method:
    - finetune-pretrained
    - l2p
    - dualprompt
    - coda-prompt
    - slca
    - ease
    - nearest-mean
    - ranpac
    - layup
    - fcl-vit
    - joint-pretrained
splits_for: 100
baseline: {method: ranpac}
report: costs
