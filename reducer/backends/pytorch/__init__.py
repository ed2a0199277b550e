"""The worker that runs a PyTorch export script. Only a worker imports these modules, since they import torch."""
