# The settings of fecam are its authors', at either scale, so only its backbone depends on the scale.
include: [shared/pretrained.yaml]
