"""Which tensors of a converted model and its original stand for each other."""
