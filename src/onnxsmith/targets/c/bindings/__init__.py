"""The C export as a package of another language: a Rust crate, or an npm package.

Both call `model.h` through `flat.c.jinja`, which passes arrays of pointers and sizes, so neither
knows how C lays out a struct. `signature` tells them what those arrays stand for.
"""
