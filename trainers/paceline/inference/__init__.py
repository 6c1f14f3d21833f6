"""How is an .onnx played?"""
