"""A model as an ONNX graph, from raw columns to predictions. It works in float64, as `bp predict` does."""
