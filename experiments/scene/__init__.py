"""The arm in three dimensions: in the browser, and as glTF."""
