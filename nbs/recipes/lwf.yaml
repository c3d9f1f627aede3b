# LwF's paper starts from pretrained networks, and has no schedule for CIFAR-100.
include: [shared/resnet.yaml]
