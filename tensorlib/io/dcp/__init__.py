"""Folders of torch.distributed.checkpoint (DCP), read and written without PyTorch."""
