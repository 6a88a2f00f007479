# What `unhaze train fourier-rwkv-open footage/clear` does, as a file to edit. Name footage of clear weather only,
# by day and by night: haze is added to it, and the model learns to leave the footage itself alone.
version: 1
output: runs/fine-tune
model: fourier-rwkv-open
data:
  # Videos, pictures, and folders of either.
  clear: [footage/clear]
  # With real fog, the command also has drawn_fog: 0.25, real_fog: 0.025, rate: 5.0e-4 and warmup_steps: 10.
  # fog: [footage/fog]
  drawn_fog: 0.5
  turned: 0.3
  detail: 1
synthesis:
  weather: {clear: 0.44, haze: 0.45, fog: 0.02, night: 0.09}
  as_filmed: 0.45
  surfaces: 0.12
  from_above: 0.36
  washed_out: 0.5
  snow: 0.1
  deepened: 0.85
  collages: 0.3
  cabin: 0.2
  noise: 0.08
  compression: 0.03
  max_gain: 4
loss: {pixel: 0.2, guided: 5, contrast: 0.05, colour: 0.7, real_fog: 0.013, reading: 0.8}
optimizer: {name: muon, rate: 2.0e-4, final_rate: 1.0e-5, schedule: linear, warmup_steps: 30, ema: 0.99}
batch: 12
steps: 2000
checkpoint_every: 250
