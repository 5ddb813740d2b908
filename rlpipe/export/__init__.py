"""A policy for deployment: ONNX, and the files that go with it."""
