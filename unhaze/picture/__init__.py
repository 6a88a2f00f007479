"""What happens to a frame, written once. It imports neither PyTorch nor ONNX."""
