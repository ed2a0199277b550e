"""Examine one call of torch.onnx.export: is its model faithful, and if not, which line is at fault?"""
