"""The terms in which formats describe trees and tensors, and what reads and writes by them."""
