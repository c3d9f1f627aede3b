# The values that every method which trains its own network starts from.
rules:
  - when: {scale: paper}
    source: the LPA paper's model
    set: {dim: 384, num_heads: 12, mlp_ratio: 4, drop_path: 0.1}
  - when: {scale: paper}
    source: the LPA paper, and its authors' code where the paper is silent
    set:
      epochs: 500
      batch_size: 256
      optimizer: adamw
      lr: 5e-4
      weight_decay: 1e-6
      crop: pad
      randaugment: 9
      mixup: 0.8
      repeats: 3
  - when: {data: digits}
    source: ours, since the digits are tiny, and must not be mirrored
    set: {image_size: 8, flip: false, crop: none}
  - when: {data: [imagenet100, cub200, imagenet-r, imagenet-a]}
    source: ImageNet's usual crop, at a size for a laptop
    set: {image_size: 64, crop: resized}
  - when: {data: [imagenet100, cub200, imagenet-r, imagenet-a], scale: paper}
    source: the LPA paper
    set: {image_size: 224}
  - when: {data: digits, scale: small}
    source: ours
    set: {epochs: 10}
  - when: {data: cifar100, scale: small}
    source: ours
    set: {epochs: 12}
