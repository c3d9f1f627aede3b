# For every method on a frozen backbone.
rules:
  - when: {scale: paper}
    source: the FCL-ViT paper's ViT-B/16
    set: {backbone: google/vit-base-patch16-224}
  - when: {scale: small, backbone: facebook/dinov2-small}
    source: ours, for speed on a CPU
    set: {image_size: 112}
