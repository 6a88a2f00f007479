# Made the shipped fourier-rwkv-small. docs/model-card.md describes the data, which is not in this repository.
version: 1
output: runs/fourier-rwkv-small
first_stage:
  network:
    architecture: fourier-rwkv
    config: {cell: 8, width: 16, depths: [1, 1, 1, 1, 1, 0, 0]}
  usage: {mode: guided, working_size: 128x128, radius: 2, eps: 2.0e-5, clear_below: 0.02}
  data:
    clear: [../shared/data/clear]
    validation: ../shared/data/sots_val
    detail: 1
  synthesis:
    weather: {clear: 0.23, haze: 0.44, fog: 0.18, night: 0.15}
    surfaces: 0.38
    cabin: 0.42
    max_gain: 4
  loss: {pixel: 0.2, guided: 1, contrast: 0.2, amplitude: 0.15, colour: 1}
  optimizer: {name: muon, rate: 2.0e-3, final_rate: 3.0e-5, schedule: linear, warmup_steps: 30, weight_decay: 0.05, ema: 0.997}
  batch: 16
  steps: 5000
  checkpoint_every: 500
usage: {eps: 1.0e-5, clear_below: 0.07}
data:
  clear: [../shared/data/clear, ../shared/data/clear_roads]
  fog: ../shared/data/fog_unpaired
  validation: ../shared/data/sots_val
  detail: 1
synthesis:
  weather: {clear: 0.33, haze: 0.6, fog: 0.03, night: 0.04}
  as_filmed: 0.45
  cabin: 0.42
  max_gain: 4
loss: {pixel: 0.2, guided: 1, contrast: 0.05, colour: 0.7, real_fog: 0.03}
optimizer: {name: muon, rate: 1.2e-3, final_rate: 2.0e-5, schedule: linear, warmup_steps: 30, weight_decay: 0.05, ema: 0.997}
batch: 16
steps: 4000
checkpoint_every: 500
