"""Texture features of images: decoding, the wavelet transform and its statistics."""
