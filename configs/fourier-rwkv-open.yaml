# The recipe of the shipped fourier-rwkv-open, as one run. Those weights had about as many steps in stages,
# between which the recipe was adjusted, so this makes weights like them and not the same.
# unhaze/weights/NOTICE.md lists the pictures, which are not in this repository. Leave out clear/intel_*,
# which is a frame of a test clip. The lookalikes are some 330 crops of bare asphalt from the parking pictures.
version: 1
output: runs/fourier-rwkv-open
network:
  architecture: fourier-rwkv
  config: {cell: 8, head: airlight, width: 16, depths: [1, 1, 1, 0, 0, 0, 0]}
usage: {mode: guided, working_size: 128x128, clear_below: 0.1}
data:
  clear: [../open-pictures/clear]
  lookalikes: ../open-pictures/asphalt
  fog: ../open-pictures/fog
  fog_held_out: 0
  drawn_fog: 0.88
  turned: 0.4
  held_out: 0.01
  detail: 1
synthesis:
  weather: {clear: 0.34, haze: 0.54, fog: 0, night: 0.12}
  as_filmed: 0.3
  surfaces: 0.12
  from_above: 0.28
  washed_out: 0.5
  snow: 0.1
  deepened: 0.55
  collages: 0.3
  cabin: 0.2
  noise: 0.08
  compression: 0.03
  max_gain: 4
loss: {pixel: 0.2, guided: 6.5, contrast: 0.05, colour: 0.7, real_fog: 0.015, reading: 0.8}
optimizer: {name: muon, rate: 3.0e-3, final_rate: 2.0e-5, schedule: linear, warmup_steps: 30, weight_decay: 0.1, ema: 0.997}
batch: 20
steps: 75000
checkpoint_every: 1000
