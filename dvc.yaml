# The study: plan -> convert -> train -> evaluate -> report, with describe beside them.
# The one-item profile axis puts the profile in a stage's name, so that the lock remembers each profile.
stages:
  # It always runs, since DVC records a stage's inputs only after it ends and could miss an edit made meanwhile.
  # Every other stage reads its plan, and never params.yaml.
  plan:
    cmd: python pipeline/run.py --planned ${profile} plan
    always_changed: true
    params:
      - params.yaml:
    outs:
      - .plans: {cache: false}

  convert:
    matrix:
      profile: ["${profile}"]
    cmd: python pipeline/run.py --planned ${profile} convert
    deps:
      - .plans/${profile}/convert.json
    outs:
      - data/${profile}.zarr

  describe:
    cmd: python pipeline/run.py --planned ${profile} describe
    deps:
      - .plans/${profile}/describe.json
      - data/${profile}.zarr
    outs:
      - metrics/data.json: {cache: false}
      - plots/contact-sheet.png

  # The variants that `fusion` selects, for every seed and fold. Those that the shelf lacks are trained side by side.
  train:
    matrix:
      profile: ["${profile}"]
    cmd: python pipeline/run.py --planned ${profile} train
    deps:
      - .plans/${profile}/train.json
      - .plans/${profile}/discarded.json
      - data/${profile}.zarr
    outs:
      - models/${profile}: {persist: true}

  evaluate:
    matrix:
      profile: ["${profile}"]
    cmd: python pipeline/run.py --planned ${profile} evaluate
    deps:
      - .plans/${profile}/evaluate.json
      - data/${profile}.zarr
      - models/${profile}
    outs:
      - results/${profile}: {persist: true}

  report:
    cmd: python pipeline/run.py --planned ${profile} report
    deps:
      - .plans/${profile}/report.json
      - metrics/data.json
      - results/${profile}
    metrics:
      - metrics/pckh.json: {cache: false}
    outs:
      # These show the data set's photos, so they go to DVC's cache and never to git.
      - report.html
      - plots/figure1.png
      - plots/figure7.png
      - plots/worst.png
      - plots/label-effect.png
      - plots/regression-poses.png
      - metrics/table1/baseline.json: {cache: false}
      - metrics/table1/A.json: {cache: false}
      - metrics/table1/A-ablative.json: {cache: false}
      - metrics/table1/B.json: {cache: false}
      - metrics/table1/B-ablative.json: {cache: false}
      - metrics/table1/C.json: {cache: false}
      - metrics/table1/C-ablative.json: {cache: false}
      - metrics/table2.json: {cache: false}
      - metrics/details.json: {cache: false}
      - metrics/effects.json: {cache: false}
      - metrics/controls.json: {cache: false}
      - metrics/activity.json: {cache: false}
      - metrics/doubtful-labels.csv: {cache: false}
      - metrics/table1.md: {cache: false}
      - metrics/table1.tex: {cache: false}
      - metrics/table2.md: {cache: false}
      - metrics/table2.tex: {cache: false}
      - metrics/effects.md: {cache: false}
      - metrics/effects.tex: {cache: false}
      - plots/figure6.csv: {cache: false}
      - plots/figure6.png: {cache: false}
      - plots/figure6.pdf: {cache: false}
      - plots/figure8.csv: {cache: false}
      - plots/figure8.png: {cache: false}
      - plots/figure8.pdf: {cache: false}
      - plots/loss.csv: {cache: false}
      - plots/loss.png: {cache: false}
      - plots/loss.pdf: {cache: false}
      - plots/effects.png: {cache: false}
      - plots/effects.pdf: {cache: false}
      - plots/activity.csv: {cache: false}
      - plots/activity.png: {cache: false}
      - plots/activity.pdf: {cache: false}
      - plots/selected-curve.csv: {cache: false}
      - plots/selected-loss.csv: {cache: false}
      - metrics/regression.json: {cache: false}
      - plots/regression-loss.csv: {cache: false}
      - plots/regression-loss.png: {cache: false}
      - plots/regression-loss.pdf: {cache: false}

plots:
  - PCKh of the selected model:
      template: linear
      x: threshold
      y:
        plots/selected-curve.csv: pckh
  - Loss of the selected model:
      template: linear
      x: step
      y:
        plots/selected-loss.csv: [training_loss, validation_loss]
      y_label: loss
  - plots/figure6.csv:
      title: Figure 6. PCKh by activity
      template: pipeline/figure6.json
      x: activity
      y: pckh
  - plots/figure8.csv:
      title: Figure 8. PCKh against the threshold
      template: linear
      x: threshold
      y: [baseline, best_ablative, best_contextual]
      y_label: PCKh
  - plots/loss.csv:
      title: Validation loss
      template: pipeline/lines.json
      x: step
      y: validation_loss

artifacts:
  baseline:
    path: models/mpii/baseline/seed0
    type: model
    desc: The stacked hourglass, from the mpii profile
  fusion-c:
    path: models/mpii/C/seed0
    type: model
    desc: The same with activity fusion before the last stack
  report:
    path: report.html
    type: report
    desc: Tables I and II, Figures 6 and 8, and what the data supports
