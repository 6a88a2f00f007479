# The recipe of the shipped fourier-rwkv-small, as one run. Those weights began from a fourier-rwkv-open with
# two more blocks, and their terms on fog were weighted otherwise, so this makes weights like them and not the same.
# docs/model-card.md describes the data, which is not in this repository.
version: 1
output: runs/fourier-rwkv-small
model: fourier-rwkv-open
usage: {clear_below: 0.07}
data:
  clear: [../shared/data/clear_roads, ../shared/data/clear, ../open-pictures/clear]
  lookalikes: ../open-pictures/asphalt
  fog: ../shared/data/fog_unpaired
  fog_held_out: 0
  drawn_fog: 0.3
  turned: 0.4
  held_out: 0.01
  detail: 1
synthesis:
  weather: {clear: 0.35, haze: 0.57, fog: 0.02, night: 0.06}
  as_filmed: 0.4
  surfaces: 0.2
  from_above: 0.15
  washed_out: 0.25
  deepened: 0.85
  collages: 0.1
  cabin: 0.2
  noise: 0.08
  compression: 0.03
  max_gain: 4
loss: {pixel: 0.2, guided: 6, contrast: 0.05, colour: 0.7, real_fog: 0.015, reading: 0.8}
optimizer: {name: muon, rate: 1.4e-3, final_rate: 2.0e-5, schedule: linear, warmup_steps: 30, weight_decay: 0.1, ema: 0.997}
batch: 20
steps: 11000
checkpoint_every: 1000
