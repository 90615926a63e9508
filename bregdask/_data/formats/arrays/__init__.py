"""Dense arrays: NumPy, HDF5, MATLAB, Zarr, safetensors and TEXMEX."""
