# Joint training differs from fine-tuning in its data alone.
include: [finetune-pretrained.yaml]
