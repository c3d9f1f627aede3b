# The settings of anacp are its authors', at either scale, so only its backbone depends on the scale.
include: [shared/pretrained.yaml]
rules:
  - when: {data: digits}
    source: ours, since digits must not be mirrored
    set: {flip: false}
