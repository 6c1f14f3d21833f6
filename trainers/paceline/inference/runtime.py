"""ONNX Runtime with its telemetry off. Every other module takes it from here."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads

import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' build ignores the variable

__all__ = ["onnxruntime"]
