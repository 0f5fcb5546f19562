"""Rust for Burn."""
