# The recipe of the shipped laplace-mamba-small, as one run. Those weights had about as many steps in stages,
# whose terms on fog were weighted otherwise, so this makes weights like them and not the same.
# The last stage left out clear/webcam*.
# docs/model-card.md describes the data, which is not in this repository.
version: 1
output: runs/laplace-mamba-small
network:
  architecture: laplace-mamba
  config: {cell: 8, head: airlight, width: 8, depths: [1, 1, 1, 1, 1, 0, 0], detail_depths: [0, 0, 0, 0, 0, 1, 1], state_size: 4}
usage: {mode: guided, working_size: 128x128, clear_below: 0.07}
data:
  clear: [../shared/data/clear_roads, ../shared/data/clear, ../open-pictures/clear]
  lookalikes: ../open-pictures/asphalt
  fog: ../shared/data/fog_unpaired
  fog_held_out: 0
  drawn_fog: 0.5
  turned: 0.4
  held_out: 0.01
  detail: 1
synthesis:
  weather: {clear: 0.33, haze: 0.57, fog: 0.01, night: 0.09}
  as_filmed: 0.4
  surfaces: 0.2
  from_above: 0.15
  washed_out: 0.25
  snow: 0.05
  deepened: 0.9
  collages: 0.2
  cabin: 0.2
  noise: 0.08
  compression: 0.03
  max_gain: 4
loss: {pixel: 0.2, guided: 6, contrast: 0.05, colour: 0.7, real_fog: 0.016, reading: 0.8}
optimizer: {name: muon, rate: 3.0e-3, final_rate: 2.0e-5, schedule: linear, warmup_steps: 30, weight_decay: 0.1, ema: 0.997}
batch: 20
steps: 28000
checkpoint_every: 1000
