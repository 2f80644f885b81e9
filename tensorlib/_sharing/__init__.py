"""How tensors reach other processes without a copy. csrc/core/ledger.h has the protocol."""
