# For `evaluate`, `tune` and `distill`: the data that the checkpoint was trained on.
name: trained
