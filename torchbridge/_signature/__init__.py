"""Declarations: specs and conditions, the rules that they compile to, and what is made of them."""
