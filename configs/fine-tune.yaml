# Fits the default model to your own cameras. Name footage of clear weather only, by day and by night:
# haze is added to it, and the model learns to leave the footage itself alone.
version: 1
output: runs/fine-tune
model: fourier-rwkv-small
data:
  # Videos, pictures, and folders of either.
  clear: [footage/clear]
  detail: 1
synthesis: {cabin: 0.38, max_gain: 4}
loss: {pixel: 0.2, guided: 1, contrast: 0.2, amplitude: 0.15, colour: 1}
optimizer: {name: muon, rate: 5.0e-4, final_rate: 1.0e-5, schedule: linear, warmup_steps: 30, ema: 0.99}
batch: 16
steps: 2000
checkpoint_every: 250
