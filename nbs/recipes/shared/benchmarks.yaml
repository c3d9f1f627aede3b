# How a run cuts each named data set into tasks, whatever its method.
rules:
  - when: {data: digits}
    source: ours
    set: {split: B2-2}
  - when: {data: [cifar100, imagenet100]}
    source: the LPA paper's ten-task split, in the first of DER's class orders
    set: {split: B10-10, class_order: 1}
  - when: {data: [cub200, imagenet-r, imagenet-a]}
    source: PILOT's ten-task split and its class order
    set: {split: B20-20, class_order: 1993}
