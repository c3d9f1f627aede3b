# Plain replay has no paper of its own, and follows the schedule that its rivals share.
include: [shared/resnet.yaml, shared/memory.yaml]
