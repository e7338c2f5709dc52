"""Proofs that a DMM's second moment stays bounded, or does not; docs/stability.md derives them."""
