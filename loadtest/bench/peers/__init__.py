"""The peers. Each has one worker, one ONNX Runtime thread and no access log."""
