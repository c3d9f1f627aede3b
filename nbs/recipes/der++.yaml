# Its paper has no protocol with CIFAR-100, so it follows the schedule that the other rivals share.
include: [replay.yaml]
