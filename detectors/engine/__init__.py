"""Runs models. The only package that imports torch and transformers, so others import it when they load a model."""
