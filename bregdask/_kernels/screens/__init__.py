"""The screens, which discard in low precision the pairs that are provably too far apart."""
