"""The names under which a model holds what nnabla's format has no field for."""

RECIPE, CLASS_NAMES = "image_options.json", "class_names.json"
# They say how to use the model, so they go into every format that has room for them.
PORTABLE = (RECIPE, CLASS_NAMES)
DETAILS = "nnrt_networks.json"  # belongs to the description, and goes wherever that does
# How the names begin of the layers and constants that standardize a model's data.
STANDARDIZATION = "Standardization/"
