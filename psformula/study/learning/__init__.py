"""Machine-learned scores and outcome models, cross-fitted."""
