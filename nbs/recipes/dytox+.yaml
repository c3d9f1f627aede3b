include: [shared/lpa.yaml, shared/memory.yaml]
rules:
  - when: {scale: small}
    source: ours, since the paper's mixup of 0.8 is meant for hundreds of epochs
    set: {mixup: 0.1}
  - when: {scale: paper}
    source: the LPA authors' code
    set:
      distill_rows: old
      finetune_epochs: none # 20, or epochs if that is fewer
      finetune_lr: 5e-5
      distill_finetune: true
