# The nearest mean trains nothing, so only its backbone depends on the scale.
include: [shared/pretrained.yaml]
