include: [replay.yaml]
rules:
  - source: ours
    set: {finetune_epochs: 15, finetune_lr: 0.02}
  - when: {scale: paper}
    source: the DER authors' code
    set:
      backbone: resnet18
      epochs: 170
      warmup_epochs: 10
      lr_drops: [0.6470588235294118, 0.7647058823529411] # at epochs 110 and 130
      finetune_epochs: 30
      finetune_lr: 0.1
      temperature: 5
