# docs/parameters.md explains every key. Keep comments on their own lines.

# all, baseline, A, A-ablative, B, B-ablative, C, C-ablative, alexnet-plain, alexnet-visible or alexnet-adam
fusion: all
# demo, small, mpii or paper
profile: demo
# hourglass or resnet
network: hourglass
# Photos and annotations. Without it, the mpii and paper profiles download MPII.
mpii_dir: null
partial_photos: false
validation_list: null
seeds: [0]
# [1, 2, 3, 4, 5, 6, 7, 8, 9] completes a ten-fold cross-validation.
extra_folds: []

evaluate:
  normaliser: head-box
  flip_test: true

demo:
  drawing:
    videos: 500
    seed: 0
    labels: typical
  data:
    framing:
      resolution: 96
      margin: 1.25
      centre_shift: 15
      context: 1.5
    split_by: video
    split_seed: 0
  augment:
    rotation: 15
    min_scale: 0.85
    max_scale: 1.15
    shift: 0.03
    flip: true
    colour: 0.2
  fusion:
    labels: category
    form: bias
    start: identity
    dropout: 0.1
  hourglass:
    input_size: 64
    stacks: 4
    width: 32
    depth: 2
    sigma: 1.0
    train:
      optimiser: adam
      learning_rate: 0.008
      weight_decay: 0.0
      schedule: cosine
      warmup: 0.05
      batch_size: 16
      steps: 300
      epochs: null
      validations: 5
      averaging: 0.0
  resnet:
    backbone: microsoft/resnet-18
    input_size: 64
    width: 32
    sigma: 1.0
    train:
      optimiser: adam
      learning_rate: 0.002
      weight_decay: 0.0
      schedule: cosine
      warmup: 0.05
      batch_size: 16
      steps: 300
      epochs: null
      validations: 5
      averaging: 0.0
  alexnet:
    input_size: 96
    width: 0.25
    dropout: 0.0
    train:
      epochs: 0.75
      batch_size: 0.25

small:
  data:
    framing:
      resolution: 128
      margin: 1.25
      centre_shift: 15
      context: 1.9
    split_by: video
    split_seed: 0
  augment:
    rotation: 30
    min_scale: 0.75
    max_scale: 1.25
    shift: 0.05
    flip: true
    colour: 0.25
  fusion:
    labels: activity
    form: bias
    start: identity
    dropout: 0.2
  hourglass:
    input_size: 64
    stacks: 4
    width: 64
    depth: 2
    sigma: 1.0
    train:
      optimiser: adam
      learning_rate: 0.004
      weight_decay: 0.05
      schedule: cosine
      warmup: 0.05
      batch_size: 16
      steps: 4500
      epochs: null
      validations: 10
      averaging: 0.0
  resnet:
    backbone: microsoft/resnet-18
    input_size: 128
    width: 64
    sigma: 1.5
    train:
      optimiser: adam
      learning_rate: 0.001
      weight_decay: 0.05
      schedule: cosine
      warmup: 0.05
      batch_size: 16
      steps: 2000
      epochs: null
      validations: 10
      averaging: 0.0
  alexnet:
    input_size: 80
    width: 0.25
    dropout: 0.4
    train:
      epochs: 8
      batch_size: 0.25

mpii:
  data:
    framing:
      resolution: 256
      margin: 1.25
      centre_shift: 15
      context: 1.71
    split_by: video
    split_seed: 0
  augment:
    rotation: 30
    min_scale: 0.75
    max_scale: 1.25
    shift: 0.0
    flip: true
    colour: 0.2
  fusion:
    labels: category
    form: bias
    start: identity
    dropout: 0.2
  hourglass:
    input_size: 256
    stacks: 8
    width: 256
    depth: 4
    sigma: 1.0
    train:
      optimiser: adam
      learning_rate: 0.001
      weight_decay: 0.01
      schedule: cosine
      warmup: 0.02
      batch_size: 16
      steps: null
      epochs: 70
      validations: 35
      averaging: 0.999
  resnet:
    backbone: microsoft/resnet-50
    input_size: 256
    width: 128
    sigma: 2.0
    train:
      optimiser: adam
      learning_rate: 0.0005
      weight_decay: 0.05
      schedule: cosine
      warmup: 0.02
      batch_size: 32
      steps: null
      epochs: 70
      validations: 35
      averaging: 0.999
  alexnet:
    input_size: 224
    width: 1
    dropout: 0.5
    train:
      epochs: 1
      batch_size: 1

paper:
  data:
    framing:
      resolution: 256
      margin: 1.0
      centre_shift: 0
      context: 1.71
    split_by: image
    split_seed: 0
  augment:
    rotation: 30
    min_scale: 0.75
    max_scale: 1.25
    shift: 0.0
    flip: true
    colour: 0.2
  fusion:
    labels: category
    form: bias
    start: random
    dropout: 0.0
  hourglass:
    input_size: 256
    stacks: 8
    width: 256
    depth: 4
    sigma: 1.0
    train:
      optimiser: rmsprop
      learning_rate: 0.00025
      weight_decay: 0.0
      schedule: drop
      warmup: 0.0025
      batch_size: 8
      steps: 200000
      epochs: null
      validations: 70
      averaging: 0.0
  resnet:
    backbone: microsoft/resnet-50
    input_size: 256
    width: 128
    sigma: 2.0
    train:
      optimiser: rmsprop
      learning_rate: 0.00025
      weight_decay: 0.0
      schedule: drop
      warmup: 0.0025
      batch_size: 8
      steps: 200000
      epochs: null
      validations: 70
      averaging: 0.0
  alexnet:
    input_size: 224
    width: 1
    dropout: 0.5
    train:
      epochs: 1
      batch_size: 1

regression:
  people:
    first_person_only: false
    fully_visible_only: false
    padded: true
  plain:
    optimiser: sgd
    learning_rate: 0.01
    schedule: cosine
    warmup: 0.02
    batch_size: 64
    steps: null
    epochs: 15
    validations: 15
    joints: labelled
  visible:
    optimiser: sgd
    learning_rate: 0.01
    schedule: cosine
    warmup: 0.02
    batch_size: 64
    steps: null
    epochs: 20
    validations: 15
    joints: visible
  adam:
    optimiser: adam
    learning_rate: 0.0005
    schedule: cosine
    warmup: 0.02
    batch_size: 128
    steps: null
    epochs: 40
    validations: 15
    joints: visible
